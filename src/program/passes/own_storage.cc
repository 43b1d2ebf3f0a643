#include "program/dataflow.h"
#include "program/passes/passes.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Whether an update may change its source in place: a call computes it, and nothing else reads it.
bool may_overwrite(const Program& program, const Op& update, const std::map<Buffer, Uses>& uses,
                   Constancy& is_constant) {
  Buffer tensor = source_of(update);
  if (any_of(formulas_of(update), [&](const Expr& formula) { return reads(formula, tensor); }) ||
      is_constant(tensor) != is_constant(update.tensor)) {
    return false;
  }
  const auto is_own = [&](const Output& output) { return output.tensor == tensor; };
  while (uses.at(tensor).readers.size() == 1 && !any_of(program.outputs, is_own)) {
    const Op& op = program[tensor];
    if (op.as<View>() == nullptr) return op.as<Define>() != nullptr || op.as<Update>() != nullptr;
    tensor = source_of(op);
  }
  return false;
}

}  // namespace

Program own_storage(const Program& program) {
  const std::map<Buffer, Uses> uses = uses_of(program);
  Constancy is_constant(program);
  Program result = rebuild(program, [&](Program& made, Op op) {
    auto* update = op.as<Update>();
    if (update != nullptr && update->on_state == Update::OnState::no &&
        !may_overwrite(program, op, uses, is_constant))
      update->old = made.add(copy_of(made[update->old], update->old->dtype));
    return made.add(std::move(op));
  });
  std::set<Buffer> claimed;
  for (Output& output : result.outputs) {
    if (output.overwrites.defined()) continue;
    const Buffer storage = storage_of(result, output.tensor);
    const bool is_own = result[storage].as<Define>() != nullptr && !is_constant(output.tensor) &&
                        claimed.insert(storage).second;
    if (!is_own) output.tensor = result.add(copy_of(result[output.tensor], output.tensor->dtype));
  }
  return result;
}

}  // namespace tw::program
