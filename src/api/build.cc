#include "api/build.h"

#include <mutex>

#include "interp/interpret.h"
#include "ir/build.h"
#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "lower/lower.h"
#include "support/lists.h"

namespace tw {
namespace {

/// As `byte_size` has it.
constexpr int64_t kMostBytes = (int64_t{1} << 60) - 1;

/// What the intermediates of `plain` ask of the sizes that it leaves open.
std::vector<PlanLimit> limits_of_intermediates(const Func& plain, const Signature& signature) {
  std::vector<PlanLimit> limits;
  for (const Temp& temp : plain.temps) {
    append(limits, limits_of_extents(temp.buffer));
    Expr bytes = size_of(temp.buffer->dtype);
    for (const Expr& extent : temp.buffer->shape) bytes = bytes * extent;
    if (as_int(bytes)) continue;
    limits.push_back(
        {fmt::format("the number of bytes in '{}'", temp.buffer->name), bytes, 0, kMostBytes});
  }
  const Substitution outward = mapped(plain.sizes, [&](const Size& size) {
    return std::pair<Var, Expr>(size.var,
                                signature.sizes()[signature.find_size(size.var->name)].var);
  });
  for (PlanLimit& limit : limits) limit.value = substitute(std::move(limit.value), outward);
  return limits;
}

}  // namespace

std::vector<ScheduledVariant> chosen_schedules(const Job& job, const SizeValues& sizes,
                                               const ScheduleChoice& choice) {
  if (choice.by_hand) return only_variant(*choice.by_hand);
  // The interpreter is the reference, so it runs the definitions as they are written.
  if (job.machine.interpreted) return only_variant(job.plain(sizes));
  return schedule_routine(job.spec(sizes), job.database, choice.tuning);
}

Build::Build(const Job& job, SizeValues sizes, ScheduleChoice choice)
    : job_(job), sizes_(std::move(sizes)), choice_(std::move(choice)), constants_(job.constants) {
  const Machine& machine = job.machine;
  const bool deferred = machine.defers_code();
  if (deferred || sizes_.size() < job.signature.sizes().size()) {
    limits_ = limits_of_intermediates(job.plain(sizes_).func(), job.signature);
  }
  if (machine.interpreted) {
    interpreted_ = place_buffers(schedules().back().schedule.func());
  } else if (!deferred) {
    plan();
  } else if (choice_.by_hand) {
    lower(choice_.by_hand->func(), machine.target);  // Its faults should not wait for a call.
  }
}

std::vector<ScheduledVariant> Build::schedules() const {
  const LoadedPlan* ready = ready_.load(std::memory_order_acquire);
  if (ready == nullptr || choice_.by_hand) return chosen_schedules(job_, sizes_, choice_);
  return schedules_of(job_.spec(sizes_), *ready->plan().steps.front().routine);
}

const LoadedPlan& Build::plan() const {
  if (const LoadedPlan* ready = ready_.load(std::memory_order_acquire)) return *ready;
  const CompilerSection section;
  const std::scoped_lock lock(mutex_);
  if (plan_ != nullptr) return *plan_;
  const KernelSpec spec = job_.spec(sizes_);
  const auto routine = std::make_shared<const Routine>(
      choice_.by_hand ? compile_routine(spec, only_variant(*choice_.by_hand), job_.database)
                      : compile_routine(spec, job_.database, choice_.tuning));
  plan_ = std::make_unique<LoadedPlan>(make_plan(routine), job_.device_constants);
  constants_.clear();
  ready_.store(plan_.get(), std::memory_order_release);
  return *plan_;
}

Plan Build::make_plan(const std::shared_ptr<const Routine>& routine) const {
  const Signature& signature = job_.signature;
  Plan plan{signature.name(), job_.machine.target, signature.sizes(), signature.params(), limits_};
  for (const auto& [name, value] : sizes_) {
    Size& size = plan.sizes[signature.find_size(name)];
    size.lo = size.hi = value;
  }
  PlanStep& step = plan.steps.emplace_back(PlanStep{.routine = routine});
  for (int64_t given = 0; const Routine::Parameter& param : routine->params) {
    if (param.role == ParamRole::constant) {
      step.operands.push_back(PlanOperand::constant(std::ssize(plan.constants)));
      plan.constants.push_back(constants_.at(param.name));
    } else {
      step.operands.push_back(PlanOperand::parameter(given++));
    }
  }
  step.sizes = mapped(routine->sizes, [&](const std::string& name) -> Expr {
    return plan.sizes[signature.find_size(name)].var;
  });
  return plan;
}

void Build::run(const LoadedPlan::Call& call) const {
  if (job_.machine.interpreted) {
    interpret_call(call);
  } else {
    plan().run(call);
  }
}

void Build::interpret_call(const LoadedPlan::Call& call) const {
  const Signature& signature = job_.signature;
  for (const auto& [what, extent, lo, hi] : limits_) {
    const int64_t value = evaluate_extent(extent, signature.sizes(), call.sizes);
    if (value >= lo && value <= hi) continue;
    fail("{} is {} in this call, but must be from {} to {}", what, value, lo, hi);
  }
  const auto open = mapped(interpreted_.sizes, [&](const Size& size) {
    return call.sizes[signature.find_size(size.var->name)];
  });
  const TensorView* input = call.inputs.data();
  const TensorView* output = call.outputs.data();
  const auto tensors = mapped(interpreted_.params, [&](const Param& param) {
    if (param.role == ParamRole::constant) return constants_.at(param.buffer->name).view();
    return param.role == ParamRole::output ? *output++ : *input++;
  });
  interpret(interpreted_, tensors, open);
}

}  // namespace tw
