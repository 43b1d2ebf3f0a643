#include "plan/folding.h"

#include "analysis/blocks.h"
#include "analysis/outline.h"
#include "codegen/host.h"
#include "plan/interpreted.h"
#include "plan/lone_code.h"
#include "support/lists.h"

namespace tw {
namespace {

// The interpreter takes this many steps in about the time that compiling a small kernel does.
constexpr double kMostInterpreted = 100'000;

Shape fixed_shape(const Buffer& tensor) {
  return mapped(tensor->shape, [](const Expr& extent) { return as_int(extent).value_or(0); });
}

double count_points(const Func& func) {
  double total = 0;
  const Outline outline(func);
  for (const Site* stage : outline.stages()) {
    double points = 1;
    for (const Axis& axis : stage->block->axes)
      points *= static_cast<double>(as_int(axis.extent).value_or(kMaxExtent));
    total += points;
  }
  return total;
}

}  // namespace

KernelSource parse_fused(const program::Unit& kernel) {
  try {
    return KernelSource::parse(kernel.text, std::string(program::kFusedFile));
  } catch (const Error& error) {
    throw Error(kernel.glossary.reword(error.what()));
  }
}

FoldedConstants::FoldedConstants(const program::Program& program) {
  for (const program::Op& op : program.ops()) {
    if (const auto* constant = op.as<program::Constant>()) tensors_[op.tensor] = constant->elements;
  }
}

void FoldedConstants::fold(const program::Unit& kernel, const Database::Warn& warn) {
  const KernelSource source = parse_fused(kernel);
  try {
    const Buffer& result = kernel.operands.back();
    if (!has(result))
      tensors_[result] = Tensor(result->dtype, fixed_shape(result), Placement::own_pages);
    const auto addresses = mapped(kernel.operands, [&](const Buffer& operand) -> void* {
      return tensors_.at(operand).data();
    });
    if (!routines_.contains(kernel.text)) {
      const Func func = source.instantiate();
      if (count_points(func) <= kMostInterpreted) {
        interpret_at(func, addresses, {});
        return;
      }
      routines_[kernel.text] =
          compile_routine({.source = source, .target = host_target()}, Database::none(), {}, warn);
    }
    const Routine& routine = routines_[kernel.text];
    run_code(routine.general().code, host_target().threads, roles_of(routine.params), addresses);
  } catch (const Error& error) {
    throw Error(kernel.glossary.reword(error.what()));
  }
}

}  // namespace tw
