#include "api/model_build.h"

#include <algorithm>
#include <mutex>

#include "api/stages.h"
#include "ir/evaluate.h"
#include "plan/interpreted.h"
#include "support/lists.h"
#include "support/small_buffer.h"
#include "tune/timing.h"
#include "tune/trial_run.h"

namespace tw {
namespace {

/// A node's name may hold anything, and must not end the comment that it stands in.
std::string on_one_line(std::string label) {
  std::ranges::replace_if(label, [](unsigned char c) { return c < ' ' || c == '\\'; }, ' ');
  return label;
}

/// A call is held to the ranges that the user gave. Any other follows from a requirement, which
/// can say why.
Signature signature_of(const Plan& plan, const SizeRanges& given) {
  const std::vector<Size> sizes = mapped(plan.sizes, [&](const Size& size) {
    return given.contains(size.var->name) ? size : Size{size.var};
  });
  Signature signature(plan.name, sizes, plan.params);
  signature.require(plan.requirements);
  return signature;
}

}  // namespace

Blueprint blueprint_of(const ModelJob& job, const program::Program& graph) {
  return make_blueprint(job.model.name(), graph, job.machine.target, job.arithmetic);
}

std::string model_source(std::string_view stage, const Blueprint& blueprint, const Machine& machine,
                         const Database& database, const Routines& routines) {
  const std::string_view comment = comment_in(stage, machine.target);
  std::vector<std::string> parts;
  for (size_t kernel = 0; kernel < blueprint.kernels.size(); ++kernel) {
    const KernelSpec& spec = blueprint.kernels[kernel];
    const auto schedules = [&] {
      if (machine.interpreted) return only_variant(plain_schedule(spec));
      return routines.empty()
                 ? schedule_routine(spec, database, {}, warner_of(blueprint, kernel, database))
                 : schedules_of(spec, *routines[kernel]);
    };
    const int runs = runs_of(blueprint, kernel);
    parts.push_back(
        fmt::format("{} {}, run {} time{}\n{}", comment, on_one_line(label_of(blueprint, kernel)),
                    runs, runs == 1 ? "" : "s", stage_text(stage, spec, database, schedules)));
  }
  return joined(parts, "\n");
}

ModelBuild::ModelBuild(const BasicJob& job, Blueprint blueprint, Routines routines)
    : machine_(job.machine),
      database_(job.database),
      signature_(signature_of(blueprint.plan, job.signature.ranges())),
      blueprint_(std::move(blueprint)),
      routines_(std::move(routines)) {
  if (!machine_.interpreted && !machine_.defers_code()) plan();
}

const LoadedPlan& ModelBuild::plan() const {
  if (const LoadedPlan* ready = ready_.load(std::memory_order_acquire)) return *ready;
  const CompilerSection section;
  const std::scoped_lock lock(mutex_);
  if (plan_ != nullptr) return *plan_;
  if (routines_.empty()) routines_ = compile_kernels(blueprint_, database_);
  plan_ = std::make_unique<LoadedPlan>(link(blueprint_, routines_));
  blueprint_.plan.constants.clear();
  ready_.store(plan_.get(), std::memory_order_release);
  return *plan_;
}

std::vector<Shape> ModelBuild::output_shapes(std::span<const TensorView> inputs) const {
  SmallBuffer<int64_t> sizes(signature_.sizes().size());
  signature_.bind(inputs, sizes.span());
  return signature_.output_shapes(sizes.span());
}

void ModelBuild::run(const KernelCall& call) const {
  SmallBuffer<int64_t> sizes(signature_.sizes().size());
  const Device device = signature_.check_call(call, machine_, sizes.span());
  if (!machine_.interpreted) {
    plan().run({call.inputs, call.outputs, sizes.span(), device, call.stream});
    return;
  }
  const auto address = [](const TensorView& tensor) { return tensor.data; };
  std::vector<void*> addresses = mapped(call.inputs, address);
  append(addresses, mapped(call.outputs, address));
  interpret_model(blueprint_, addresses, sizes.span());
}

std::vector<KernelShare> ModelBuild::profile(const KernelCall& call, double seconds) const {
  std::vector<int64_t> sizes(signature_.sizes().size());
  const Device device = signature_.check_call(call, machine_, sizes);
  std::vector<std::vector<double>> rounds;
  const double deadline = now() + seconds;
  while (!machine_.interpreted && (rounds.size() < 3 || now() < deadline))
    rounds.push_back(
        kernel_seconds(blueprint_, plan(), {call.inputs, call.outputs, sizes, device}));

  std::vector<KernelShare> shares(blueprint_.kernels.size());
  for (size_t i = 0; i < blueprint_.plan.steps.size(); ++i) {
    const size_t kernel = blueprint_.kernel_of_step[i];
    KernelShare& share = shares[kernel];
    if (share.runs++ > 0) continue;
    const PlanStep& step = blueprint_.plan.steps[i];
    const KernelSource& source = blueprint_.kernels[kernel].source;
    SizeValues values;
    for (size_t size = 0; size < step.sizes.size(); ++size) {
      values[source.signature().sizes[size].var->name] =
          evaluate_extent(step.sizes[size], blueprint_.plan.sizes, sizes);
    }
    share.label = on_one_line(step.label);
    share.plain = source.instantiate(values);
    if (!rounds.empty())
      share.seconds = median(mapped(rounds, [&](const auto& round) { return round[kernel]; }));
  }
  return shares;
}

std::string ModelBuild::source(std::string_view stage) const {
  const std::scoped_lock lock(mutex_);
  return model_source(stage, blueprint_, machine_, database_, routines_);
}

}  // namespace tw
