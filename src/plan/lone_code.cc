#include "plan/lone_code.h"

#include <memory>

#include "codegen/host.h"
#include "ir/build.h"
#include "plan/loaded_plan.h"

namespace tw {

Plan plan_of_code(const ObjectCode& code, const Target& target, std::span<const ParamRole> roles,
                  std::span<const TensorView> tensors, size_t open_sizes) {
  Plan plan{.target = target, .pins_constants = true};
  const auto routine = std::make_shared<Routine>(Routine{.variants = {{.code = code}}});
  PlanStep& step = plan.steps.emplace_back(PlanStep{.routine = routine});
  for (size_t i = 0; i < open_sizes; ++i) {
    step.sizes.emplace_back(
        plan.sizes.emplace_back(Size{new_var("size"), INT64_MIN, INT64_MAX}).var);
    routine->sizes.emplace_back();
  }
  for (int64_t i = 0; const TensorView& tensor : tensors) {
    const ParamRole role = roles[i];
    const bool is_constant = role == ParamRole::constant;
    routine->params.push_back({.role = role});
    plan.params.push_back(
        {Buffer("tensor", tensor.dtype, {}), is_constant ? ParamRole::input : role});
    step.operands.push_back(is_constant ? PlanOperand::constant(std::ssize(plan.constants))
                                        : PlanOperand::parameter(i));
    ++i;
    if (!is_constant) continue;
    const std::shared_ptr<std::byte> borrowed(static_cast<std::byte*>(tensor.data),
                                              [](std::byte*) {});
    plan.constants.emplace_back(tensor.dtype, Shape(tensor.shape.begin(), tensor.shape.end()),
                                borrowed);
  }
  return plan;
}

std::vector<TensorView> views_at(std::span<void* const> addresses) {
  return mapped(addresses, [](void* address) { return TensorView{address, DType::u8}; });
}

void run_code(const ObjectCode& code, int threads, std::span<const ParamRole> roles,
              std::span<void* const> addresses, std::span<const int64_t> sizes) {
  const std::vector<TensorView> tensors = views_at(addresses);
  LoadedPlan(plan_of_code(code, host_target(threads), roles, tensors, sizes.size()))
      .run({.inputs = tensors, .sizes = sizes});
}

}  // namespace tw
