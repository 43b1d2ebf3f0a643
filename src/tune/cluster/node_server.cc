#include "tune/cluster/node_server.h"

#include <deque>
#include <limits>

#include "codegen/host.h"
#include "runtime/device.h"
#include "runtime/parallel.h"
#include "support/encoding.h"
#include "support/lists.h"
#include "tune/cluster/node_protocol.h"
#include "tune/local_measurer.h"
#include "tune/timing.h"

namespace tw {
namespace {

using Failure = NodeReply::Failure;

/// This machine's times would say nothing about the target.
class Unsuitable : public Error {
 public:
  using Error::Error;
};

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw Unsuitable(otherwise);
}

/// One that `is_named` has no caches of its own to compare.
std::string matching_cpu(const Target& target, bool is_named) {
  const Target host = host_target();
  // A level such as x86-64-v3 names no processor, so any that has its instructions will do.
  const bool matches = is_named ? host.cpu == target.cpu || target.cpu.starts_with("x86-64")
                                : identity(host) == identity(target);
  require(matches, fmt::format("it is a {}, not a {}", identity(host), identity(target)));
  const std::string obstacle = obstacle_to(target);
  require(obstacle.empty(), obstacle);
  require(host.threads >= target.threads,
          fmt::format("it has cores for {} of the {} threads", host.threads, target.threads));
  return identity(host);
}

std::string matching_gpu(const Gpu& wanted, Device device) {
  const tw_gpu_info* found = nullptr;
  try {
    found = tw_gpu_describe(open_gpu(device));
  } catch (const Error& error) {
    throw Unsuitable(error.what());
  }
  require(wanted.name.empty() || wanted.name == found->name,
          fmt::format("its device is {}, not {}", found->name, wanted.name));
  require(wanted.api != GpuApi::cuda || std::cmp_equal(found->capability, wanted.capability),
          fmt::format("its device is sm_{}, not sm_{}", found->capability, wanted.capability));
  return fmt::format("{} with {} multiprocessors", found->name, found->multiprocessors);
}

Device device_of(const Target& target, int index) {
  if (!target.gpu) return {};
  return {target.gpu->api == GpuApi::cuda ? Device::Kind::cuda : Device::Kind::opencl, index};
}

std::map<std::string, TensorView> unpack_samples(const EncodedTask& task,
                                                 std::deque<Tensor>& tensors) {
  std::map<std::string, TensorView> views;
  for (const auto& [name, dtype, shape, bytes] : task.tensors) {
    const Tensor& tensor = tensors.emplace_back(dtype, shape);
    TW_CHECK(std::cmp_equal(tensor.bytes(), bytes.size()));
    bytes.copy(reinterpret_cast<char*>(tensor.data()), bytes.size());
    views[name] = tensor.view();
  }
  return views;
}

}  // namespace

class NodeServer::Session {
 public:
  Session(const EncodedTask& task, const std::vector<std::string>& worker)
      : options_{.worker = worker,
                 .device = device_of(task.target, task.device_index),
                 .is_named = task.is_named,
                 .tensors = unpack_samples(task, tensors_)},
        task_(make_task(task.key, task.target, options_.tensors)),
        measurer_(
            task_, options_,
            {[this](const Measurement& measurement) { reply_.measurements.push_back(measurement); },
             [this](const Leader& leader) { leader_ = leader; }, [] {}}) {
    task_.packing = task.packing;
  }

  NodeReply serve(const NodeRequest& request) {
    reply_ = {};
    if (request.kind == NodeRequest::Kind::open) {
      open(request.rivals.at(0));
      return reply_;
    }
    const double deadline = now() + request.seconds;
    submit(unpack_new(request.rivals), std::numeric_limits<double>::infinity());
    if (request.kind == NodeRequest::Kind::measure) measure(request, deadline);
    if (request.kind == NodeRequest::Kind::run_off) measurer_.run_off(deadline - now());
    if (request.kind == NodeRequest::Kind::check_across_range) {
      measurer_.check_across_range();
    } else {
      reply_.run_off_seconds = measurer_.run_off_seconds();
    }
    if (leader_ && measurer_.seconds_of(leader_->id)) reply_.leader = leader_;
    if (!request.rivals.empty())
      reply_.leader_seconds = measurer_.seconds_of(request.rivals.back().id);
    return reply_;
  }

 private:
  void open(const EncodedSubmission& fallback) {
    const Target& target = task_.plain.target();
    reply_.hardware = target.gpu ? matching_gpu(*target.gpu, options_.device)
                                 : matching_cpu(target, options_.is_named);
    reply_.builders = measurer_.builders();
    reply_.first_run = measurer_.open(unpack(fallback));
  }

  Submission unpack(const EncodedSubmission& submission) const {
    return {submission.id, replayed(task_.plain, Trace::from_json(submission.trace)),
            submission.eligible, submission.seeded};
  }

  void measure(const NodeRequest& request, double deadline) {
    const double start = now();
    std::vector<Submission> batch = unpack_new(request.batch);
    append(batch, follow_recipes(request));
    const double each = (now() - start) / static_cast<double>(request.batch.size());
    submit(std::move(batch), deadline - now());
    reply_.seconds_per_candidate = each + measurer_.seconds_per_candidate();
  }

  /// Those that give a function which the cluster has not seen.
  std::vector<Submission> follow_recipes(const NodeRequest& request) {
    const auto orders = filtered(request.batch, [](const auto& sent) { return !!sent.recipe; });
    std::vector<Derived> all(orders.size());
    in_parallel(orders.size(),
                [&](size_t i) { all[i] = derive(task_.plain, *orders[i].recipe, task_.packing); });
    std::set<uint64_t> seen = request.functions;
    std::vector<Submission> batch;
    for (size_t i = 0; auto& [derivation, schedule] : all) {
      const CandidateId id = orders[i++].id;
      const bool is_new = schedule && seen.insert(derivation.function).second;
      if (!is_new) derivation.decisions.clear();
      reply_.derivations.push_back(
          {id, std::move(derivation), is_new ? schedule->trace().to_json() : ""});
      if (is_new) batch.push_back({id, *std::move(schedule)});
    }
    return batch;
  }

  std::vector<Submission> unpack_new(const std::vector<EncodedSubmission>& submissions) {
    std::vector<Submission> batch;
    for (const EncodedSubmission& submission : submissions) {
      if (submission.recipe || measurer_.knows(submission.id) ||
          contains(mapped(batch, std::mem_fn(&Submission::id)), submission.id))
        continue;
      try {
        batch.push_back(unpack(submission));
      } catch (const Error& error) {
        // As where it names an intrinsic that only the driver has registered.
        reply_.measurements.push_back(
            {.id = submission.id, .fault = Fault{Fault::Kind::not_built, error.what()}});
      }
    }
    return batch;
  }

  void submit(std::vector<Submission> batch, double seconds) {
    if (!batch.empty()) measurer_.submit(std::move(batch), seconds);
  }

  std::deque<Tensor> tensors_;
  TuneOptions options_;
  Task task_;
  LocalMeasurer measurer_;
  std::optional<Leader> leader_;
  NodeReply reply_;
};

NodeServer::NodeServer(std::vector<std::string> worker) : worker_(std::move(worker)) {}
NodeServer::~NodeServer() = default;

std::string NodeServer::serve(std::string_view message) {
  NodeRequest request;
  NodeReply reply;
  try {
    require(decode<int32_t>(message) == kNodeProtocolVersion,
            "it has another release of Tilewright");
    request = decode<NodeRequest>(message);
    if (request.task) {
      session_.reset();  // Two kernels' tensors may not fit at once.
      session_ = std::make_unique<Session>(*request.task, worker_);
    }
    TW_CHECK(session_ != nullptr);
    reply = session_->serve(request);
  } catch (const Unsuitable& error) {
    reply = {.failure = Failure::unsuitable, .error = error.what()};
  } catch (const NotTunable& error) {
    reply = {.failure = Failure::not_tunable, .error = error.what()};
  } catch (const std::exception& error) {
    reply = {.failure = Failure::other, .error = error.what()};
  }
  reply.serial = request.serial;
  return encode(reply);
}

}  // namespace tw
