#include "api/compiled_model.h"

#include <cstring>

#include "api/internals.h"
#include "api/recent_builds.h"
#include "export/export.h"
#include "support/lists.h"
#include "support/small_buffer.h"
#include "tune/tune_model.h"

namespace tw {
namespace {

using SharedBuild = std::shared_ptr<const ModelBuild>;

// Each has a packed copy of the weights.
constexpr size_t kMostModelBuilds = 8;

/// All that can differ between two bindings of one job.
std::vector<int64_t> key_of(const onnx::Binding& binding, const ModelJob& job) {
  std::vector<int64_t> key = mapped(job.signature.sizes(), [&](const Size& size) {
    const auto bound = binding.sizes.find(size.var->name);
    return bound != binding.sizes.end() ? bound->second.first : -1;
  });
  for (const auto& [name, shape] : binding.shapes) {
    key.push_back(std::ssize(shape));
    append(key, shape);
  }
  for (const auto& [name, tensor] : binding.constants) {
    if (job.constants.contains(name)) continue;
    append(key, tensor.shape());
    std::vector<int64_t> words(tensor.bytes() / sizeof(int64_t) + 1);
    if (tensor.bytes() > 0) std::memcpy(words.data(), tensor.data(), tensor.bytes());
    append(key, words);
  }
  return key;
}

KernelImpl::Description description_of(const ModelJob& job, std::optional<Tuning> tuning) {
  return {job.model.name(), infos_of(job.inputs()), infos_of(job.model.outputs()),
          std::move(tuning)};
}

/// A model of which one build serves every call. It keeps nothing of the file.
class SettledModel : public KernelImpl {
 public:
  SettledModel(const ModelJob& job, SharedBuild build, std::optional<Tuning> tuning)
      : KernelImpl(build->signature().description(std::move(tuning))),
        machine_(job.machine),
        kept_(job.protected_files()),
        build_(std::move(build)) {}

  std::vector<Shape> output_shapes(std::span<const TensorView> inputs) const override {
    return build_->output_shapes(inputs);
  }
  void run(const KernelCall& call) const override { build_->run(call); }
  std::string source(std::string_view stage) const override { return build_->source(stage); }

  std::filesystem::path export_to(const std::filesystem::path& path) const override {
    machine_.require_native("exported");
    return export_plan(build_->plan(), path, kept_);
  }

  const ModelBuild& build() const { return *build_; }

 private:
  Machine machine_;
  ProtectedFiles kept_;
  SharedBuild build_;
};

/// A model that is translated and compiled again for each new binding that a call gives.
class OpenModel : public KernelImpl {
 public:
  /// `first` is null, or is for what the options settle.
  OpenModel(ModelJob job, const SharedBuild& first, std::optional<Tuning> tuning)
      : KernelImpl(description_of(job, std::move(tuning))), job_(std::move(job)) {
    if (first != nullptr)
      recent_.get(key_of(job_.binding("compiling"), job_), [&] { return first; });
    if (job_.is_determined()) usual_ = first;
  }

  std::vector<Shape> output_shapes(std::span<const TensorView> inputs) const override {
    if (is_usual(inputs)) return usual_->output_shapes(inputs);
    const auto [build, rest] = specialise(inputs);
    return build->output_shapes(rest);
  }

  void run(const KernelCall& call) const override {
    if (is_usual(call.inputs)) {
      usual_->run(call);
      return;
    }
    const auto [build, rest] = specialise(call.inputs);
    build->run({rest, call.outputs, call.stream});
  }

  std::string source(std::string_view stage) const override {
    const SharedBuild latest = recent_.latest();
    return (latest ? latest : get(job_.binding(fmt::format("the stage '{}'", stage))))
        ->source(stage);
  }

  std::filesystem::path export_to(const std::filesystem::path& path) const override {
    job_.machine.require_native("exported");
    const onnx::Binding binding = job_.binding("exporting");
    for (const auto& [name, tensor] : binding.constants) {
      if (job_.constants.contains(name)) continue;
      fail("exporting needs input '{}' of '{}' as a constant, since its value decides a shape",
           name, job_.model.name());
    }
    return export_plan(get(binding)->plan(), path, job_.protected_files());
  }

  /// The build for these inputs, and those of them that it still takes.
  std::pair<SharedBuild, std::vector<TensorView>> specialise(
      std::span<const TensorView> inputs) const {
    const onnx::Binding binding = job_.binding(inputs);
    std::vector<TensorView> rest;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!binding.constants.contains(description().inputs[i].name)) rest.push_back(inputs[i]);
    }
    return {get(binding, [&] { return job_.translate(binding, inputs); }), std::move(rest)};
  }

 private:
  /// It allocates nothing if the answer is yes.
  bool is_usual(std::span<const TensorView> inputs) const {
    if (usual_ == nullptr) return false;
    SmallBuffer<int64_t, 256> sizes(usual_->signature().sizes().size());
    try {
      usual_->signature().bind(inputs, sizes.span());
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  SharedBuild get(const onnx::Binding& binding) const {
    return get(binding, [&] { return job_.model.translate(binding); });
  }

  SharedBuild get(const onnx::Binding& binding, FunctionRef<program::Program()> translate) const {
    return recent_.get(key_of(binding, job_), [&] {
      return std::make_shared<const ModelBuild>(job_, blueprint_of(job_, translate()));
    });
  }

  const ModelJob job_;
  SharedBuild usual_;  ///< For the ranges, if the model determines the other sizes.
  mutable RecentBuilds<ModelBuild> recent_{kMostModelBuilds};
};

Tuning report_of(const ModelTuning& found, const Blueprint& blueprint) {
  Tuning report = {found.trials, found.seconds, found.default_us, found.best_us, found.rejected};
  for (size_t i = 0; i < blueprint.kernels.size() && !found.cancelled; ++i) {
    note_intrinsics(schedules_of(blueprint.kernels[i], *found.routines[i]), report);
  }
  return report;
}

}  // namespace

CompiledModel compile_model(ModelJob job, const CompileOptions& options) {
  SharedBuild build;
  std::optional<Tuning> tuning;
  bool stored = false;
  if (wants_tuning(options)) {
    SearchSetup search(job, options);
    job.machine.require_present();  // Even with a cluster, the whole model is timed here.
    Blueprint blueprint = blueprint_of(job, job.model.translate(job.binding("tuning")));
    const ModelTuning found = tune_model(blueprint, job.database, search.options());
    tuning = report_of(found, blueprint);
    stored = found.stored;
    build = std::make_shared<const ModelBuild>(job, std::move(blueprint), found.routines);
  } else if (job.is_settled() || job.is_determined()) {
    build = std::make_shared<const ModelBuild>(
        job, blueprint_of(job, job.model.translate(job.binding("compiling"))));
  }
  if (job.is_settled())
    return {Internals::wrap(std::make_shared<SettledModel>(job, build, tuning)), stored};
  return {Internals::wrap(std::make_shared<OpenModel>(std::move(job), build, tuning)), stored};
}

std::vector<KernelShare> profile_model(const Kernel& model, const KernelCall& call,
                                       double seconds) {
  const KernelImpl& impl = Internals::impl_of(model);
  if (const auto* settled = dynamic_cast<const SettledModel*>(&impl))
    return settled->build().profile(call, seconds);
  const auto [build, rest] = dynamic_cast<const OpenModel&>(impl).specialise(call.inputs);
  return build->profile({rest, call.outputs}, seconds);
}

}  // namespace tw
