#include "plan/plan.h"

#include "ir/print.h"
#include "ir/rewrite.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {

std::vector<PlanLimit> limits_of_extents(const Buffer& buffer) {
  std::vector<PlanLimit> limits;
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    const Expr& extent = buffer->shape[axis];
    if (extent.as<Binary>() == nullptr) continue;
    limits.push_back(
        {fmt::format("the extent {} of axis {} of '{}'", to_string(extent), axis, buffer->name),
         extent});
  }
  return limits;
}

bool is_found(const Plan& plan, const Expr& extent) {
  return any_of(plan.found, [&](const Size& size) { return uses(extent, size.var); });
}

bool has_found_shape(const Plan& plan, const Buffer& param) {
  return any_of(param->shape, [&](const Expr& extent) { return is_found(plan, extent); });
}

bool uses_tile_registers(const Plan& plan) {
  return any_of(plan.steps, [](const PlanStep& step) {
    return any_of(step.routine->variants,
                  [](const Routine::Variant& each) { return each.code.uses_tile_registers; });
  });
}

}  // namespace tw
