#include "plan/plan.h"

#include "ir/print.h"
#include "support/error.h"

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

}  // namespace tw
