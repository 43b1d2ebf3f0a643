#include "plan/interpreted.h"

#include "interp/interpret.h"
#include "ir/evaluate.h"
#include "lower/lower.h"
#include "support/lists.h"

namespace tw {
namespace {

void interpret_placed(const Func& func, std::span<void* const> addresses,
                      std::span<const int64_t> sizes) {
  const std::vector<Shape> shapes = mapped(func.params, [&](const Param& param) {
    return mapped(param.buffer->shape,
                  [&](const Expr& extent) { return evaluate_extent(extent, func.sizes, sizes); });
  });
  std::vector<TensorView> tensors(shapes.size());
  for (size_t i = 0; i < tensors.size(); ++i)
    tensors[i] = {addresses[i], func.params[i].buffer->dtype, shapes[i]};
  interpret(func, tensors, sizes);
}

}  // namespace

void interpret_at(const Func& func, std::span<void* const> addresses,
                  std::span<const int64_t> sizes) {
  interpret_placed(place_buffers(func), addresses, sizes);
}

void interpret_plan(const Blueprint& blueprint, std::span<const Func> kernels,
                    const LoadedPlan::Call& call) {
  const Plan& plan = blueprint.plan;
  const auto value_of = [&](const Expr& e) { return evaluate_extent(e, plan.sizes, call.sizes); };
  for (const auto& [what, extent, lo, hi] : plan.limits) {
    const int64_t value = value_of(extent);
    if (value >= lo && value <= hi) continue;
    fail("{} is {} in this call, but must be from {} to {}", what, value, lo, hi);
  }
  const Tensor arena(DType::u8, {plan.arena_bytes});
  const auto address_of = [&](const PlanOperand& operand) -> void* {
    if (operand.kind == PlanOperand::Kind::constant) return plan.constants[operand.place].data();
    if (operand.kind == PlanOperand::Kind::arena) return arena.data() + operand.place;
    const int64_t output = operand.place - std::ssize(call.inputs);
    return output < 0 ? call.inputs[operand.place].data : call.outputs[output].data;
  };
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const PlanStep& step = plan.steps[i];
    try {
      interpret_placed(kernels[blueprint.kernel_of_step[i]], mapped(step.operands, address_of),
                       mapped(step.sizes, value_of));
    } catch (const Error& error) {
      if (!step.reword) throw;
      throw Error(step.reword(error.what()));
    }
  }
}

}  // namespace tw
