#include "plan/scratch.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "ir/evaluate.h"
#include "lower/lower.h"
#include "support/lists.h"

namespace tw {
namespace {

int64_t value_at(const Plan& plan, const Expr& extent, std::span<const int64_t> sizes) {
  std::vector<Size> all = plan.sizes;
  append(all, plan.found);
  return evaluate_extent(extent, all, sizes);
}

int64_t slot_bytes(const Plan& plan, std::span<const int64_t> sizes) {
  std::vector<int64_t> slots(plan.slot_count);
  for (const PlanAction& action : plan.actions) {
    if (action.kind != TW_RESERVE && action.kind != TW_EXTEND) continue;
    int64_t& bytes = slots.at(action.slot.value_or(0));
    bytes = std::max(bytes, value_at(plan, action.value, sizes));
  }
  return std::accumulate(slots.begin(), slots.end(), int64_t{0});
}

}  // namespace

SizeValues sizes_of_step(const Blueprint& blueprint, size_t step, std::span<const int64_t> sizes) {
  const KernelSpec& spec = blueprint.kernels[blueprint.kernel_of_step[step]];
  auto open = blueprint.plan.steps[step].sizes.begin();
  SizeValues values;
  for (const Size& size : spec.source.signature().sizes) {
    const Interval range = spec.sizes.at(size.var->name);
    values[size.var->name] =
        range.is_point() ? range.lo
                         : std::clamp(value_at(blueprint.plan, *open++, sizes), range.lo, range.hi);
  }
  return values;
}

std::vector<int64_t> open_sizes_of(const Func& func, const SizeValues& sizes) {
  return mapped(func.sizes, [&](const Size& size) { return sizes.at(size.var->name); });
}

size_t variant_at(std::span<const ScheduledVariant> variants, const SizeValues& sizes) {
  const std::vector<int64_t> open = open_sizes_of(variants.back().schedule.func(), sizes);
  const auto serves = [&](const ScheduledVariant& variant) {
    return std::ranges::equal(variant.box.lo, open, std::less_equal()) &&
           std::ranges::equal(open, variant.box.hi, std::less_equal());
  };
  return std::find_if(variants.begin(), variants.end() - 1, serves) - variants.begin();
}

int64_t scratch_bytes(const Blueprint& blueprint, std::span<const int64_t> sizes,
                      FunctionRef<std::vector<ScheduledVariant>(size_t)> schedules) {
  // The steps take turns in the same arenas.
  int64_t call_arena = 0;
  int64_t worker_arena = 0;
  for (size_t kernel = 0; kernel < blueprint.kernels.size(); ++kernel) {
    const std::vector<ScheduledVariant> variants = schedules(kernel);
    std::map<size_t, Func> lowered;
    for (size_t step = 0; step < blueprint.plan.steps.size(); ++step) {
      if (blueprint.kernel_of_step[step] != kernel) continue;
      const SizeValues values = sizes_of_step(blueprint, step, sizes);
      const size_t variant = variant_at(variants, values);
      const Schedule& schedule = variants[variant].schedule;
      if (!lowered.contains(variant))
        lowered[variant] = lower(schedule.func(), schedule.target()).run;
      const Func& func = lowered[variant];
      const std::vector<int64_t> open = open_sizes_of(func, values);
      call_arena = std::max(call_arena, evaluate_extent(func.call_arena_bytes, func.sizes, open));
      worker_arena =
          std::max(worker_arena, evaluate_extent(func.worker_arena_bytes, func.sizes, open));
    }
  }
  return blueprint.plan.arena_bytes + slot_bytes(blueprint.plan, sizes) + call_arena +
         blueprint.plan.threads() * worker_arena;
}

}  // namespace tw
