#include "plan/interpreted.h"

#include "interp/interpret.h"
#include "ir/evaluate.h"
#include "lower/lower.h"
#include "plan/plan_tables.h"
#include "runtime/core/walk.h"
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

struct InterpretingWalker : tw_walker {
  NativeCall& call;
  FunctionRef<void(int32_t)> run;
};

int32_t interpret_step(tw_walker* base, int32_t step) {
  const auto& walker = *static_cast<InterpretingWalker*>(base);
  return walker.call.guarded([&] { walker.run(step); });
}

}  // namespace

void interpret_at(const Func& func, std::span<void* const> addresses,
                  std::span<const int64_t> sizes) {
  interpret_placed(place_buffers(func), addresses, sizes);
}

void interpret_plan(const Blueprint& blueprint, std::span<const Func> kernels,
                    const PlanCall& call) {
  const Plan& plan = blueprint.plan;
  Tables tables;
  const tw_plan& described = *tabulate(plan, tables).plan;
  NativeCall native(plan, described, call);
  const Tensor arena(DType::u8, {plan.arena_bytes});
  std::vector<tw_slot> slots(plan.slot_count);
  const auto address_of = [&](const PlanOperand& operand) -> void* {
    if (operand.kind == PlanOperand::Kind::constant) return plan.constants[operand.place].data();
    if (operand.kind == PlanOperand::Kind::arena) return arena.data() + operand.place;
    if (operand.kind == PlanOperand::Kind::slot) return slots[operand.place].memory.base;
    return native.get().tensors[operand.place].data;
  };
  const auto run_step = [&](int32_t i) {
    const PlanStep& step = plan.steps[i];
    const std::span sizes(described.steps[i].sizes, described.steps[i].size_count);
    try {
      interpret_placed(kernels[blueprint.kernel_of_step[i]], mapped(step.operands, address_of),
                       mapped(sizes, [&](int32_t value) { return native.get().values[value]; }));
    } catch (const Error& error) {
      if (!step.reword) throw;
      throw Error(step.reword(error.what()));
    }
  };
  InterpretingWalker walker = {tw_host_walker(interpret_step, slots.data()), native, run_step};
  const int32_t status = tw_walk(&described, &native.get(), &walker);
  tw_release_slots(&described, &walker, /*keeps_fitting=*/false);
  native.finish(status);
}

}  // namespace tw
