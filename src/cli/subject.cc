#include "cli/subject.h"

#include "api/compiled_kernel.h"
#include "api/compiled_model.h"
#include "api/internals.h"
#include "api/stages.h"
#include "support/lists.h"
#include "tune/check/inputs.h"
#include "tune/trial_run.h"

namespace tw::cli {
namespace {

class KernelSubject : public Subject {
 public:
  explicit KernelSubject(Request& request)
      : request_(request), job_(request.program, request.options, request.setup) {}

  const BasicJob& job() const override { return job_; }

  void tune(Summary& summary) override {
    const Tuned tuned = tune_job(job_, request_.options);
    summary.tuned(tuned.report, tuned.stored);
    choice_ = tuned.choice;
  }

  Kernel compile() override { return make_kernel(job_, choice_); }
  std::string source(std::string_view stage) override { return stage_text(stage, job_, choice_); }

  SizeValues sizes_to_time() override {
    SizeValues sizes = sizes_shown(job_.signature.params(), request_.options.inputs);
    sizes.merge(job_.all_sizes("timing"));
    for (const auto& [name, range] : job_.signature.ranges()) sizes.emplace(name, range.hi);
    return sizes;
  }

  void make_up_inputs(const SizeValues& sizes) override {
    auto& tensors = request_.tensors;
    tensors = generate_missing_inputs(job_.plain(sizes).func(), tensors);
    for (const std::string& name : job_.constant_names)
      job_.constants.emplace(name, tensors.at(name));
  }

  void account(const KernelCall& /*call*/, const SizeValues& sizes, const Timing& timing,
               Summary& summary) override {
    summary.timed(timing, count_work(job_.plain(sizes).func()), sizes);
  }

 private:
  Request& request_;
  Job job_;
  ScheduleChoice choice_;
};

class ModelSubject : public Subject {
 public:
  ModelSubject(Request& request, const onnx::Model& model)
      : request_(request), job_(model, request.options) {
    require_constant_values(request);
  }

  const BasicJob& job() const override { return job_; }

  void tune(Summary& summary) override {
    const CompiledModel tuned = compile_model(job_, request_.options);
    summary.tuned(tuned.kernel.tuning().value_or(Tuning()), tuned.stored);
    compiled_ = tuned.kernel;
  }

  Kernel compile() override {
    if (!compiled_) compiled_ = compile_model(job_, {}).kernel;
    return *compiled_;
  }

  std::string source(std::string_view stage) override {
    if (compiled_) return compiled_->source(stage);
    const onnx::Binding binding = job_.binding(fmt::format("the stage '{}'", stage));
    return model_source(stage, blueprint_of(job_, job_.model.translate(binding)), job_.machine,
                        job_.database, {});
  }

  SizeValues sizes_to_time() override {
    const onnx::Binding binding = job_.binding("timing");
    const auto sizing = job_.model.translate(binding).sizing();
    const std::vector<int64_t> values =
        sizing->example(sizes_shown(job_.signature.params(), request_.options.inputs), 1);
    SizeValues sizes;
    for (const auto& [name, range] : binding.sizes) sizes[name] = range.first;
    for (size_t i = 0; i < values.size(); ++i) sizes[sizing->named[i].var->name] = values[i];
    return sizes;
  }

  void make_up_inputs(const SizeValues& sizes) override {
    const auto extent = [&](const onnx::Dimension& axis) {
      return axis.extent ? *axis.extent : sizes.at(axis.size);
    };
    for (const onnx::Port& input : job_.inputs()) {
      if (!input.shape || request_.tensors.contains(input.name)) continue;
      request_.tensors[input.name] = trial_input(input.dtype, mapped(*input.shape, extent));
    }
  }

  void account(const KernelCall& call, const SizeValues& sizes, const Timing& timing,
               Summary& summary) override {
    std::vector<KernelShare> kernels = profile_model(compile(), call, request_.bench_seconds);
    Work total;
    for (const KernelShare& kernel : kernels) {
      const Work work = count_work(kernel.plain);
      total.operations += kernel.runs * work.operations;
      total.bytes += kernel.runs * work.bytes;
    }
    summary.timed(timing, total, sizes);
    summary.profiled(std::move(kernels));
  }

 private:
  Request& request_;
  ModelJob job_;
  std::optional<Kernel> compiled_;
};

}  // namespace

std::unique_ptr<Subject> Subject::of(Request& request) {
  if (const onnx::Model* model = Internals::model_of(request.program)) {
    return std::make_unique<ModelSubject>(request, *model);
  }
  return std::make_unique<KernelSubject>(request);
}

}  // namespace tw::cli
