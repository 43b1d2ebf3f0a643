#include "api/build.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "lower/lower.h"
#include "plan/interpreted.h"
#include "plan/scratch.h"
#include "runtime/core/os.h"
#include "support/lists.h"
#include "support/small_buffer.h"

namespace tw {

Build::Build(const Compilation& compilation, Blueprint blueprint, ScheduleChoice choice)
    : settings_(compilation.settings()),
      device_constants_(compilation.device_constants()),
      choice_(std::move(choice)),
      signature_(compilation.has_state() ? Signature::of(blueprint.plan) : compilation.signature()),
      blueprint_(std::move(blueprint)) {
  const Plan& plan = blueprint_.plan;
  // A kernel states its outputs, and its plan may take their transposes.
  if (!compilation.interface().is_kernel) signature_.set_outputs(plan);
  signature_.require(plan.requirements);
  size_places_ =
      mapped(plan.sizes, [&](const Size& size) { return signature_.find_size(size.var->name); });
  const std::span<const TensorInfo> inputs = signature_.inputs();
  for (const auto& [buffer, role] : plan.params) {
    if (role == ParamRole::output) continue;
    input_places_.push_back(std::ranges::find(inputs, buffer->name, &TensorInfo::name) -
                            inputs.begin());
  }
}

void Build::prepare() {
  const Machine& machine = settings_.machine;
  if (machine.interpreted) {
    for (size_t kernel = 0; kernel < blueprint_.kernels.size(); ++kernel) {
      try {
        interpreted_.push_back(place_buffers(schedules(kernel).back().schedule.func()));
      } catch (const Error& error) {
        throw Error(reworded(blueprint_, kernel, error.what()));
      }
    }
  } else if (!machine.defers_code()) {
    plan();
  } else if (choice_.by_hand) {
    lower(choice_.by_hand->func(), machine.target);
  }
}

Plan Build::compile_and_link() const {
  const Database& database = settings_.database;
  if (routines_.empty() && choice_.by_hand) {
    routines_ = {std::make_shared<const Routine>(
        compile_routine(blueprint_.kernels.front(), schedules(0), database))};
  } else if (routines_.empty()) {
    routines_ = compile_kernels(blueprint_, database, choice_.tuned, choice_.compiled);
  }
  return link(blueprint_, routines_);
}

Plan Build::unloaded_plan() const {
  const std::scoped_lock lock(mutex_);
  return compile_and_link();
}

const LoadedPlan& Build::plan() const {
  if (const LoadedPlan* ready = ready_.load(std::memory_order_acquire)) return *ready;
  const CompilerSection section;
  const std::scoped_lock lock(mutex_);
  if (plan_ != nullptr) return *plan_;
  Plan linked = compile_and_link();
  // Loading frees each constant that it has packed, unless a failure could be tried again.
  const bool lets_go = settings_.others.empty();
  if (lets_go && !settings_.machine.defers_code()) blueprint_.plan.constants.clear();
  plan_ = std::make_unique<LoadedPlan>(std::move(linked), device_constants_);
  if (lets_go) blueprint_.plan.constants.clear();
  // The C library would keep what compiling has freed, some tens of megabytes for a model.
  if (!blueprint_.is_kernel) tw_os_trim_heap();
  ready_.store(plan_.get(), std::memory_order_release);
  return *plan_;
}

void Build::check(const KernelCall& call, std::span<const int64_t> values,
                  FunctionRef<void(const PlanCall&)> use) const {
  const Device device = signature_.check_call(call, values, settings_.machine.device);
  SmallBuffer<int64_t, kUsualSizes> sizes(size_places_.size());
  for (size_t i = 0; i < size_places_.size(); ++i) sizes[i] = values[size_places_[i]];
  std::vector<TensorView> fewer;
  const bool takes_all = input_places_.size() == call.inputs.size();
  if (!takes_all) fewer = mapped(input_places_, [&](size_t place) { return call.inputs[place]; });
  use({.inputs = takes_all ? call.inputs : fewer,
       .outputs = call.outputs,
       .sizes = sizes.span(),
       .device = device,
       .stream = call.stream,
       .state = call.state,
       .seed = call.seed,
       .allocate = call.allocate});
}

void Build::run(const PlanCall& call) const {
  if (settings_.machine.interpreted) {
    interpret_plan(blueprint_, interpreted_, call);
  } else {
    plan().run(call);
  }
}

int64_t Build::scratch_bytes(std::span<const int64_t> values) const {
  const CompilerSection section;
  auto sizes = mapped(size_places_, [&](int place) { return values[place]; });
  for (const Size& found : blueprint_.plan.found) sizes.push_back(found.lo);
  return tw::scratch_bytes(blueprint_, sizes, [&](size_t kernel) { return schedules(kernel); });
}

std::vector<ScheduledVariant> Build::schedules(size_t kernel) const {
  if (choice_.by_hand) return only_variant(*choice_.by_hand);
  const KernelSpec& spec = blueprint_.kernels[kernel];
  // The interpreter is the reference, so it runs the definitions as they are written.
  if (settings_.machine.interpreted) return only_variant(plain_schedule(spec));
  if (ready_.load(std::memory_order_acquire) != nullptr)
    return schedules_of(spec, *routines_[kernel]);
  return schedule_routine(spec, settings_.database,
                          choice_.tuned.empty() ? TunedVariants() : choice_.tuned[kernel],
                          warner_of(blueprint_, kernel, settings_.database));
}

std::shared_ptr<const Build> prepared(const Compilation& compilation, Blueprint blueprint) {
  auto build = std::make_shared<Build>(compilation, std::move(blueprint));
  build->prepare();
  return build;
}

}  // namespace tw
