#include "plan/interpreted.h"

#include "interp/interpret.h"
#include "ir/evaluate.h"
#include "lower/lower.h"
#include "support/lists.h"

namespace tw {

void interpret_at(const Func& func, std::span<void* const> addresses,
                  std::span<const int64_t> sizes) {
  const std::vector<Shape> shapes = mapped(func.params, [&](const Param& param) {
    return mapped(param.buffer->shape,
                  [&](const Expr& extent) { return evaluate_extent(extent, func.sizes, sizes); });
  });
  std::vector<TensorView> tensors(shapes.size());
  for (size_t i = 0; i < tensors.size(); ++i)
    tensors[i] = {addresses[i], func.params[i].buffer->dtype, shapes[i]};
  interpret(place_buffers(func), tensors, sizes);
}

void interpret_model(const Blueprint& blueprint, std::span<void* const> parameters,
                     std::span<const int64_t> sizes) {
  const Plan& plan = blueprint.plan;
  const Tensor arena(DType::u8, {plan.arena_bytes});
  const auto address_of = [&](const PlanOperand& operand) -> void* {
    if (operand.kind == PlanOperand::Kind::parameter) return parameters[operand.place];
    if (operand.kind == PlanOperand::Kind::constant) return plan.constants[operand.place].data();
    return arena.data() + operand.place;
  };
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const PlanStep& step = plan.steps[i];
    const auto values = mapped(
        step.sizes, [&](const Expr& size) { return evaluate_extent(size, plan.sizes, sizes); });
    try {
      interpret_at(plain_schedule(blueprint.kernels[blueprint.kernel_of_step[i]]).func(),
                   mapped(step.operands, address_of), values);
    } catch (const Error& error) {
      throw Error(step.reword(error.what()));
    }
  }
}

}  // namespace tw
