// The commands that take a kernel or a model: run, tune, bench, show and build.
#include "api/compiled_kernel.h"
#include "api/generics.h"
#include "api/internals.h"
#include "api/stages.h"
#include "api/tuning.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/npz.h"
#include "cli/outputs.h"
#include "cli/request.h"
#include "cli/summary.h"
#include "export/export.h"
#include "ir/evaluate.h"
#include "report/peaks.h"
#include "report/profile.h"
#include "report/stage_shares.h"
#include "runtime/device.h"
#include "runtime/npy.h"
#include "support/files.h"
#include "support/lists.h"
#include "tune/check/inputs.h"
#include "tune/trial_run.h"

namespace tw::cli {
namespace {

/// A compiled kernel and the tensors of one call.
class Call {
 public:
  Call(Kernel kernel, const Request& request)
      : kernel_(std::move(kernel)), seed_(request.options.seed) {
    const auto path_of = [&](const TensorInfo& info) {
      const auto path = request.output_paths.find(info.name);
      return path != request.output_paths.end() ? path->second : "";
    };
    for (const TensorInfo& input : kernel_.inputs()) {
      const Tensor& tensor = request.tensors.at(input.name);
      input_views_.push_back(tensor.view());
      if (input.inout) outputs_.push_back({input.name, tensor, path_of(input)});
    }
    const std::vector<Shape> shapes = Internals::unwrap(kernel_).output_shapes({input_views_});
    const size_t inouts = outputs_.size();
    for (size_t i = 0; const TensorInfo& output : kernel_.outputs()) {
      const Shape& shape = shapes[i++];
      outputs_.push_back({output.name,
                          Tensor(output.dtype, contains(shape, kFoundExtent) ? Shape{0} : shape),
                          path_of(output)});
    }
    for (size_t i = 0; i < shapes.size(); ++i)
      output_views_.push_back(
          contains(shapes[i], kFoundExtent) ? kToCome : outputs_[inouts + i].tensor.view());
    allocate_ = [this, inouts](size_t output, std::span<const int64_t> shape) {
      Tensor& tensor = outputs_[inouts + output].tensor;
      if (!std::ranges::equal(tensor.shape(), shape))
        tensor = Tensor(tensor.dtype(), {shape.begin(), shape.end()});
      return tensor.view();
    };
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() = default;

  void operator()() const { Internals::unwrap(kernel_).run(tensors()); }
  KernelCall tensors() const {
    return {
        .inputs = input_views_, .outputs = output_views_, .seed = seed_, .allocate = &allocate_};
  }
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
  std::optional<uint64_t> seed_;
  OutputAllocator allocate_;
  std::vector<Output> outputs_;
  std::vector<TensorView> input_views_;
  std::vector<TensorView> output_views_;
  std::vector<DeviceTensor> on_device_;
};

void check_runnable(const Request& request) {
  for (const TensorInfo& input : request.program->inputs()) {
    if (request.tensors.contains(input.name)) continue;
    fail("input '{0}' of '{1}' is missing: give it with {2} {0}=FILE.npy", input.name,
         request.program->name(),
         request.presets.constants.contains(input.name) ? "--const" : "--in");
  }
}

void run(const Kernel& kernel, const Request& request, Summary& summary) {
  const Call call(kernel, request);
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

/// A size that has a range is that of the inputs, or else as great as it can be.
SizeValues sizes_to_time(const Compilation& compilation) {
  const Binding binding = compilation.binding("timing");
  const auto sizing = compilation.instantiate(binding).sizing;
  const std::vector<int64_t> values = sizing->example(compilation.signature().sampled(), 1);
  SizeValues sizes;
  for (const auto& [name, range] : binding.sizes) sizes[name] = range.lo;
  for (size_t i = 0; i < values.size(); ++i) sizes[sizing->named[i].var->name] = values[i];
  return sizes;
}

/// Adds the tensors that the request lacks for a call at `sizes`.
void make_up_inputs(const Interface& interface, const SizeValues& sizes, Request& request) {
  if (interface.is_kernel) {
    const Func plain = Internals::text_of(*request.program).instantiate(sizes);
    request.tensors = generate_missing_inputs(plain, request.tensors);
    return;
  }
  const auto values =
      mapped(interface.sizes, [&](const Size& size) { return sizes.at(size.var->name); });
  const auto extent = [&](const Expr& e) { return evaluate_extent(e, interface.sizes, values); };
  for (const Port& input : interface.inputs) {
    if (!input.shape || request.tensors.contains(input.name)) continue;
    request.tensors[input.name] = trial_input(input.dtype, mapped(*input.shape, extent));
  }
}

void bench(Compilation compilation, std::unique_ptr<Build> tuned, Request& request,
           Summary& summary) {
  const SizeValues sizes = sizes_to_time(compilation);
  make_up_inputs(compilation.interface(), sizes, request);
  if (compilation.constants().size() < request.presets.constants.size()) {
    compilation.fill_constants(request.tensors);
    if (tuned != nullptr) {
      tuned = std::make_unique<Build>(
          compilation, compilation.blueprint(compilation.binding("timing")), tuned->choice());
    }
  }
  const Device device = compilation.settings().machine.device;
  const auto kernel = std::make_shared<CompiledKernel>(std::move(compilation), std::move(tuned));
  Call call(Internals::wrap(kernel), request);
  call();
  const double seconds = request.bench_seconds;
  if (!is_host(device)) call.move_to(device);
  const Timing timing = time_calls(device, call, seconds);
  kernel->dispatch(call.tensors(), [&](const Build& build, const PlanCall& checked) {
    const std::vector<KernelShare> shares = profile(build, checked, seconds);
    const Work work = total_work(shares);
    const Machine& machine = build.settings().machine;
    summary.timed(timing, work, sizes);
    if (!machine.interpreted) {
      summary.bounded(timing, report::measure_roof(machine, work, seconds),
                      kernel->scratch_bytes(call.tensors()));
    }
    if (!build.blueprint().is_kernel) {
      summary.profiled(shares);
      return;
    }
    std::map<std::string, Tensor> tensors = request.tensors;
    for (const Output& output : call.outputs()) tensors[output.name] = output.tensor;
    summary.staged(timing, stage_shares(build, tensors, sizes, seconds));
  });
}

/// The result of an inout or of a step in a loop may replace an input, but not a constant, nor an
/// archive with its other arrays.
ProtectedFiles protected_files(const Request& request, const Compilation& compilation) {
  ProtectedFiles kept = compilation.protected_files();
  const TensorFiles& constants = request.constant_files;
  for (const auto& [name, path] : constants.by_name) {
    kept.add(path, fmt::format("the file of the constant '{}'", name));
  }
  for (const std::string& path : constants.archives) kept.add(path, "an archive of constants");
  const TensorFiles& inputs = request.input_files;
  for (const std::string& path : inputs.archives) kept.add(path, "an archive of inputs");
  for (const auto& [name, path] : inputs.by_name) {
    if (names_npz(path)) kept.add(path, "an archive of inputs");
  }
  return kept;
}

void build(const CompiledKernel& kernel, const std::string& library, Summary& summary) {
  const DeferInterrupt until_written;
  const auto note = [&](const Plan& plan) { summary.exported(plan); };
  summary.built(library, kernel.export_to(library, note).string());
}

}  // namespace

void execute_on_program(const Arguments& args) {
  const Command command = args.command;
  Request request = read_request(args);
  if (command == Command::run) check_runnable(request);
  if (command == Command::show) check_stage(args.stage);
  request.program =
      Internals::settled(specialized(*request.program, request.options), "the command");
  if (command == Command::build || !Internals::source_of(*request.program)->interface().is_kernel)
    require_constant_values(request);
  Compilation compilation(*request.program, request.options, request.presets);
  const ProtectedFiles kept = protected_files(request, compilation);
  if (command == Command::run) check_output_paths(*request.program, request.output_paths, kept);
  if (command == Command::build) {
    check_writable(check_export(args.output, kept).string(), kept);
    check_writable(args.output, kept);
  }
  Summary summary(compilation, args.json);

  Tuned tuned;
  if (wants_tuning(request.options)) {
    const DeferInterrupt until_stored;
    tuned = tune_compilation(compilation, request.options);
    summary.tuned(tuned.report, tuned.stored);
  }
  const auto compile = [&] {
    request.program.reset();  // Its weights can then be freed as they are packed.
    return std::make_shared<CompiledKernel>(std::move(compilation), std::move(tuned.build));
  };
  if (!interrupted()) {
    if (command == Command::run) {
      run(Internals::wrap(compile()), request, summary);
    } else if (command == Command::build) {
      build(*compile(), args.output, summary);
    } else if (command == Command::bench) {
      bench(std::move(compilation), std::move(tuned.build), request, summary);
    } else if (command == Command::show) {
      summary.showed(args.stage, tuned.build != nullptr ? stage_text(*tuned.build, args.stage)
                                                        : stage_text(compilation, args.stage));
    }
  }
  summary.print();
}

}  // namespace tw::cli
