#include "cli/commands.h"

#include <algorithm>
#include <new>

#include "api/compiled_kernel.h"
#include "api/stages.h"
#include "artifact/export.h"
#include "cli/interrupt.h"
#include "cli/outputs.h"
#include "cli/report.h"
#include "cli/request.h"
#include "runtime/npy.h"
#include "support/files.h"
#include "support/lists.h"
#include "tune/inputs.h"

namespace tw::cli {
namespace {

/// What a command works on, once any search is over.
struct Session {
  Request request;
  Job job;
  Report report;
  ScheduleChoice tuned;
};

/// A compiled kernel and the tensors of one call.
class Call {
 public:
  explicit Call(const Session& session) : kernel_(make_kernel(session.job, session.tuned)) {
    const Request& request = session.request;
    const auto path_of = [&](const TensorInfo& info) {
      const auto path = request.output_paths.find(info.name);
      return path != request.output_paths.end() ? path->second : "";
    };
    for (const TensorInfo& input : kernel_.inputs()) {
      const Tensor& tensor = request.tensors.at(input.name);
      input_views_.push_back(tensor.view());
      if (input.inout) outputs_.push_back({input.name, tensor, path_of(input)});
    }
    const std::vector<Shape> shapes = kernel_.output_shapes(input_views_);
    const size_t inouts = outputs_.size();
    for (size_t i = 0; const TensorInfo& output : kernel_.outputs()) {
      outputs_.push_back({output.name, Tensor(output.dtype, shapes[i++]), path_of(output)});
    }
    output_views_ = mapped(std::span(outputs_).subspan(inouts),
                           [](const Output& output) { return output.tensor.view(); });
  }

  void operator()() const { kernel_.run(input_views_, output_views_); }
  /// The inouts, and then the outputs.
  const std::vector<Output>& outputs() const { return outputs_; }

  /// From now on it works on copies of its tensors there, and leaves `outputs()` alone.
  void move_to(Device device) {
    for (auto* views : {&input_views_, &output_views_}) {
      for (TensorView& view : *views) {
        view = on_device_.emplace_back(DeviceTensor::copy_of(view, device)).view();
      }
    }
  }

 private:
  Kernel kernel_;
  std::vector<Output> outputs_;
  std::vector<TensorView> input_views_;
  std::vector<TensorView> output_views_;
  std::vector<DeviceTensor> on_device_;
};

void check_runnable(const Request& request) {
  for (const TensorInfo& input : request.program.inputs()) {
    if (request.tensors.contains(input.name)) continue;
    fail("input '{0}' of '{1}' is missing: give it with {2} {0}=FILE.npy", input.name,
         request.program.name(), request.setup.constants.contains(input.name) ? "--const" : "--in");
  }
  check_output_paths(request.program, request.output_paths);
}

void run(Session& session) {
  const Call call(session);
  call();
  std::vector<std::pair<std::string, std::string>> files;
  for (const Output& output : call.outputs()) {
    if (!output.path.empty()) files.emplace_back(output.path, encode_npy(output.tensor.view()));
  }
  const DeferInterrupt until_written;
  write_files(files);
  session.report.ran(call.outputs());
}

/// A size that has a range is that of the inputs, or else its greatest.
SizeValues sizes_to_time(const Session& session) {
  SizeValues sizes = session.job.all_sizes("timing");
  const Job& job = session.job;
  for (const auto& [name, range] : job.signature.ranges()) sizes[name] = range.hi;
  for (const auto& [buffer, role] : job.signature.params()) {
    const auto given = session.request.tensors.find(buffer->name);
    if (given == session.request.tensors.end()) continue;
    for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
      const auto* size = buffer->shape[axis].as<Variable>();
      if (size != nullptr) sizes[size->name] = given->second.shape()[axis];
    }
  }
  return sizes;
}

void bench(Session& session) {
  Job& job = session.job;
  const SizeValues sizes = sizes_to_time(session);
  const Func plain = job.plain(sizes).func();
  auto& tensors = session.request.tensors;
  tensors = generate_missing_inputs(plain, tensors);
  for (const std::string& name : job.constant_names) job.constants.emplace(name, tensors.at(name));
  Call call(session);
  call();
  const Device device = job.machine.device;
  const double seconds = session.request.bench_seconds;
  if (!is_host(device)) call.move_to(device);
  session.report.timed(
      is_host(device) ? time_calls(call, seconds) : time_calls(device, call, seconds),
      count_work(plain), sizes);
}

void check_buildable(const Request& request, const std::string& library) {
  for (const std::string& name : request.setup.constants) {
    if (request.tensors.contains(name)) continue;
    fail("the constant '{0}' needs a value: give it with --const {0}=FILE.npy", name);
  }
  check_writable(header_of(library).string());
  check_writable(library);
}

void build(Session& session, const std::string& library) {
  const Kernel kernel = make_kernel(session.job, session.tuned);
  const DeferInterrupt until_written;
  session.report.built(library, kernel.export_to(library).string());
}

void execute(const Arguments& args) {
  Request request = read_request(args);
  if (args.command == Command::run) check_runnable(request);
  if (args.command == Command::show) check_stage(args.stage);
  if (args.command == Command::build) check_buildable(request, args.library);
  Job job(request.program, request.options, request.setup);
  Report report(job, args.json);
  Session session{std::move(request), std::move(job), std::move(report)};

  if (wants_tuning(session.request.options)) {
    const DeferInterrupt until_stored;
    const Tuned tuned = tune_job(session.job, session.request.options);
    session.report.tuned(tuned);
    session.tuned = tuned.choice;
  }
  if (!interrupted()) {
    if (args.command == Command::run) run(session);
    if (args.command == Command::bench) bench(session);
    if (args.command == Command::show) {
      session.report.showed(args.stage, stage_text(args.stage, session.job, session.tuned));
    }
    if (args.command == Command::build) build(session, args.library);
  }
  session.report.print();
}

/// An error in a kernel starts with its place, where editors look for it.
void print_error(const std::string& message, const std::string& file) {
  const bool placed = !file.empty() && message.starts_with(file + ":");
  const std::string text = fmt::format("{}{}\n", placed ? "" : "tilewright: ", message);
  static_cast<void>(std::fputs(text.c_str(), stderr));
}

}  // namespace

int command_main(int argc, const char* const* argv) {
  install_interrupt_handler();
  std::string file;
  int status = 1;
  try {
    if (const auto args = parse_arguments(argc, argv)) {
      file = args->file;
      execute(*args);
    }
    status = 0;
  } catch (const UsageError& error) {
    print_error(fmt::format("{}\nSee 'tilewright --help'.", error.what()), "");
    status = 2;
  } catch (const std::bad_alloc&) {
    print_error("memory has run out", "");
  } catch (const std::exception& error) {
    print_error(error.what(), file);
  }
  return interrupted() ? kInterruptedStatus : status;
}

}  // namespace tw::cli
