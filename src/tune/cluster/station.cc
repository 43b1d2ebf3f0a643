#include "tune/cluster/station.h"

#include <cstring>
#include <deque>
#include <limits>

#include "codegen/host.h"
#include "front/lang/source.h"
#include "runtime/device.h"
#include "support/encoding.h"
#include "support/lists.h"
#include "tune/cluster/station_protocol.h"
#include "tune/local_lab.h"
#include "tune/timing.h"

namespace tw {
namespace {

using Failure = StationReport::Failure;

/// This machine's times would say nothing about the target.
class Unsuitable : public Error {
 public:
  using Error::Error;
};

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw Unsuitable(otherwise);
}

/// Whether the target is what "cpu:NAME" gives, and so has no caches of its own to compare.
bool is_named(const Target& target) {
  try {
    return named_target(target.cpu).features == target.features;
  } catch (const Error&) {
    return false;
  }
}

std::string matching_cpu(const Target& target) {
  const Target host = host_target();
  // A level such as x86-64-v3 names no processor, so any that has its instructions will do.
  const bool matches = is_named(target) ? host.cpu == target.cpu || target.cpu.starts_with("x86-64")
                                        : identity(host) == identity(target);
  require(matches, fmt::format("it is a {}, not a {}", identity(host), identity(target)));
  const std::vector<std::string> missing = missing_features(target);
  require(missing.empty(), "it lacks " + joined(missing));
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

/// The kernel for the key's part of its ranges, or with `point`, at those values of the open sizes.
Func instantiate(const RecordKey& key, const std::map<std::string, int64_t>& point = {}) {
  SizeValues fixed = point;
  fixed.insert(key.sizes.begin(), key.sizes.end());
  SizeRanges open;
  for (const auto& [name, part] : key.ranges) {
    if (part.lo == part.up_to) fixed[name] = part.lo;
    if (!fixed.contains(name)) open[name] = {part.lo, part.up_to};
  }
  return KernelSource::parse(key.kernel).instantiate(fixed, key.constants, open);
}

Schedule plain_of(const Assignment& assignment) {
  Func func = instantiate(assignment.key);
  for (size_t i = 0; i < func.sizes.size(); ++i) func.sizes[i].typical = assignment.typical.at(i);
  return {std::move(func), decode_target(assignment.target), 0, assignment.key.arithmetic};
}

}  // namespace

class Station::Session {
 public:
  Session(const Assignment& assignment, const std::vector<std::string>& worker)
      : plain_(plain_of(assignment)),
        options_{.worker = worker, .device = device_of(plain_.target(), assignment.device_index)},
        lab_(plain_, options_,
             {[this](const Verdict& verdict) { report_.verdicts.push_back(verdict); },
              [this](const Standing& standing) { standing_ = standing; }, [] {}}) {
    for (const auto& [sizes, timed] : assignment.probes) {
      options_.probes.push_back(
          {instantiate(assignment.key, named(plain_.func(), sizes)), sizes, timed});
    }
    for (const auto& [name, dtype, shape, bytes] : assignment.tensors) {
      const Tensor& tensor = tensors_.emplace_back(dtype, shape);
      TW_CHECK(std::cmp_equal(tensor.bytes(), bytes.size()));
      bytes.copy(reinterpret_cast<char*>(tensor.data()), bytes.size());
      options_.tensors[name] = tensor.view();
    }
  }

  StationReport serve(const StationOrder& order) {
    report_ = {};
    if (order.kind == StationOrder::Kind::open) {
      open(order.rivals.at(0));
      return report_;
    }
    const double deadline = now() + order.seconds;
    submit(order.rivals, std::numeric_limits<double>::infinity());
    if (order.kind == StationOrder::Kind::measure) submit(order.batch, deadline - now());
    if (order.kind == StationOrder::Kind::run_off) lab_.run_off(deadline - now());
    if (order.kind == StationOrder::Kind::check_across_range) {
      lab_.check_across_range();
    } else {
      report_.run_off_seconds = lab_.run_off_seconds();
    }
    if (standing_ && lab_.seconds_of(standing_->ticket)) report_.standing = standing_;
    if (!order.rivals.empty()) report_.leader_seconds = lab_.seconds_of(order.rivals.back().ticket);
    report_.seconds_per_candidate = lab_.seconds_per_candidate();
    return report_;
  }

 private:
  void open(const Parcel& fallback) {
    const Target& target = plain_.target();
    report_.hardware =
        target.gpu ? matching_gpu(*target.gpu, options_.device) : matching_cpu(target);
    report_.builders = lab_.builders();
    report_.opening = lab_.open(unpack(fallback));
  }

  Submission unpack(const Parcel& parcel) const {
    Schedule schedule = plain_;
    schedule.replay(Trace::from_json(parcel.trace));
    return {parcel.ticket, schedule, parcel.eligible, parcel.seeded};
  }

  void submit(const std::vector<Parcel>& parcels, double seconds) {
    std::vector<Submission> batch;
    for (const Parcel& parcel : parcels) {
      if (lab_.knows(parcel.ticket) ||
          contains(mapped(batch, std::mem_fn(&Submission::ticket)), parcel.ticket))
        continue;
      try {
        batch.push_back(unpack(parcel));
      } catch (const Error& error) {
        // As where it names an intrinsic that only the driver has registered.
        report_.verdicts.push_back(
            {.ticket = parcel.ticket, .fault = Fault{Fault::Kind::not_built, error.what()}});
      }
    }
    if (!batch.empty()) lab_.submit(std::move(batch), seconds);
  }

  Schedule plain_;
  std::deque<Tensor> tensors_;
  TuneOptions options_;
  LocalLab lab_;
  std::optional<Standing> standing_;
  StationReport report_;
};

Station::Station(std::vector<std::string> worker) : worker_(std::move(worker)) {}
Station::~Station() = default;

std::string Station::serve(std::string_view message) {
  StationOrder order;
  StationReport report;
  try {
    require(decode<int32_t>(message) == kStationProtocolVersion,
            "it has another release of Tilewright");
    order = decode<StationOrder>(message);
    if (order.assignment) {
      session_.reset();  // Two kernels' tensors may not fit at once.
      session_ = std::make_unique<Session>(*order.assignment, worker_);
    }
    TW_CHECK(session_ != nullptr);
    report = session_->serve(order);
  } catch (const Unsuitable& error) {
    report = {.failure = Failure::unsuitable, .error = error.what()};
  } catch (const NotTunable& error) {
    report = {.failure = Failure::not_tunable, .error = error.what()};
  } catch (const std::exception& error) {
    report = {.failure = Failure::other, .error = error.what()};
  }
  report.serial = order.serial;
  return encode(report);
}

}  // namespace tw
