#include "cli/program_commands.h"

#include "api/stages.h"
#include "api/tuning.h"
#include "cli/interrupt.h"
#include "cli/npz.h"
#include "cli/outputs.h"
#include "cli/subject.h"
#include "cli/tensor_files.h"
#include "export/export.h"
#include "runtime/device.h"
#include "runtime/npy.h"
#include "support/files.h"
#include "support/lists.h"

namespace tw::cli {
namespace {

/// A compiled kernel and the tensors of one call.
class Call {
 public:
  Call(Kernel kernel, const Request& request) : kernel_(std::move(kernel)) {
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
  KernelCall tensors() const { return {input_views_, output_views_}; }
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
}

void run(Subject& subject, const Request& request, Summary& summary) {
  const Call call(subject.compile(), request);
  call();
  std::vector<std::pair<std::string, std::string>> files;
  std::map<std::string, std::vector<std::pair<std::string, TensorView>>> archives;
  for (const auto& [name, tensor, path] : call.outputs()) {
    if (names_npz(path)) {
      archives[path].emplace_back(name, tensor.view());
    } else if (!path.empty()) {
      files.emplace_back(path, encode_npy(tensor.view()));
    }
  }
  for (const auto& [path, arrays] : archives) files.emplace_back(path, encode_npz(arrays));
  const DeferInterrupt until_written;
  write_files(files);
  summary.ran(call.outputs());
}

void bench(Subject& subject, const Request& request, Summary& summary) {
  const SizeValues sizes = subject.sizes_to_time();
  subject.make_up_inputs(sizes);
  Call call(subject.compile(), request);
  call();
  const Device device = subject.job().machine.device;
  const double seconds = request.bench_seconds;
  if (!is_host(device)) call.move_to(device);
  const Timing timing =
      is_host(device) ? time_calls(call, seconds) : time_calls(device, call, seconds);
  subject.account(call.tensors(), sizes, timing, summary);
}

/// The result of an inout or of a step in a loop may replace an input, but not a constant, nor an
/// archive with its other arrays.
ProtectedFiles protected_files(const Arguments& args, const BasicJob& job) {
  ProtectedFiles kept = job.protected_files();
  const TensorFiles constants("--const", args.constants, true);
  for (const auto& [name, path] : constants.by_name) {
    kept.add(path, fmt::format("the file of the constant '{}'", name));
  }
  for (const std::string& path : constants.archives) kept.add(path, "an archive of constants");
  const TensorFiles inputs("--in", args.inputs);
  for (const std::string& path : inputs.archives) kept.add(path, "an archive of inputs");
  for (const auto& [name, path] : inputs.by_name) {
    if (names_npz(path)) kept.add(path, "an archive of inputs");
  }
  return kept;
}

void check_library_path(const std::string& library, const Request& request,
                        const ProtectedFiles& kept) {
  check_writable(header_of(library).string(), kept);
  check_writable(library, kept);
  // Exporting checks this too, but that would be after the search.
  if (wants_tuning(request.options)) check_export(library, kept);
}

void build(Subject& subject, const std::string& library, Summary& summary) {
  const Kernel kernel = subject.compile();
  const DeferInterrupt until_written;
  summary.built(library, kernel.export_to(library).string());
}

}  // namespace

void execute_on_program(const Arguments& args, std::shared_ptr<Cluster> cluster) {
  Request request = read_request(args);
  request.options.cluster = std::move(cluster);
  if (args.command == Command::run) check_runnable(request);
  if (args.command == Command::show) check_stage(args.stage);
  if (args.command == Command::build) require_constant_values(request);
  const std::unique_ptr<Subject> subject = Subject::of(request);
  const ProtectedFiles kept = protected_files(args, subject->job());
  if (args.command == Command::run) check_output_paths(request.program, request.output_paths, kept);
  if (args.command == Command::build) check_library_path(args.output, request, kept);
  Summary summary(subject->job(), args.json);

  if (wants_tuning(request.options)) {
    const DeferInterrupt until_stored;
    subject->tune(summary);
  }
  if (!interrupted()) {
    if (args.command == Command::run) run(*subject, request, summary);
    if (args.command == Command::bench) bench(*subject, request, summary);
    if (args.command == Command::show) summary.showed(args.stage, subject->source(args.stage));
    if (args.command == Command::build) build(*subject, args.output, summary);
  }
  summary.print();
}

}  // namespace tw::cli
