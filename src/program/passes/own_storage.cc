#include "program/dataflow.h"
#include "program/formulas.h"
#include "program/passes/passes.h"
#include "support/lists.h"

namespace tw::program {
namespace {

bool is_inout(const Output& output) {
  return output.role == Output::Role::result && output.overwrites.defined();
}

bool is_overwritten(const Program& program, const Buffer& storage) {
  return any_of(program.outputs, [&](const Output& output) {
    return is_inout(output) && storage_of(program, output.overwrites) == storage;
  });
}

/// Whether an update may change its source in place: a call computes it or writes it anyway, and
/// nothing else reads it.
bool may_overwrite(const Program& program, const Op& update, const std::map<Buffer, Uses>& uses,
                   Constancy& is_constant) {
  Buffer tensor = source_of(update);
  if (any_of(formulas_of(update),
             [&](const Expr& formula) { return loads_from(formula, tensor); }) ||
      is_constant(tensor) != is_constant(update.tensor)) {
    return false;
  }
  const auto is_own = [&](const Output& output) { return output.tensor == tensor; };
  while (uses.at(tensor).readers.size() == 1 && !any_of(program.outputs, is_own)) {
    const Op& op = program[tensor];
    if (op.as<Input>() != nullptr) return is_overwritten(program, tensor);
    if (op.as<View>() == nullptr) return op.as<Constant>() == nullptr;
    tensor = source_of(op);
  }
  return false;
}

/// Whether nothing reads the memory of `tensor` but the views and updates that lead to it.
bool is_unread(const Program& program, Buffer tensor, const std::map<Buffer, Uses>& uses) {
  for (size_t readers = 0; tensor.defined(); readers = 1, tensor = source_of(program[tensor])) {
    if (uses.at(tensor).readers.size() != readers) return false;
  }
  return true;
}

/// Copies each new value that lies elsewhere into its `inout`, once nothing reads the old ones.
void write_back(Program& program) {
  std::vector<Output*> apart;
  for (Output& output : program.outputs) {
    if (!is_inout(output)) continue;
    const Buffer storage = storage_of(program, output.tensor);
    if (storage == storage_of(program, output.overwrites)) continue;
    if (program[storage].as<Input>() != nullptr)
      output.tensor = program.add(copy_of(program[output.tensor], output.tensor->dtype));
    apart.push_back(&output);
  }
  for (Output* output : apart) {
    const Op value = program[output->tensor];
    const Dims& shape = value.tensor->shape;
    const Buffer home = storage_of(program, output->overwrites);
    TW_CHECK(program[home].as<Input>() != nullptr);
    const Buffer old =
        program.add({program.new_tensor(home->dtype, shape), value.label, View{home}});
    const Buffer now = program.new_tensor(home->dtype, shape);
    IndexRanges points = new_axes(shape);
    const Dims here = indices_of(points);
    if (points.empty()) points = new_axes({1});
    output->tensor = program.add(
        {now, value.label,
         Update{old, points, element(now, here), Reducer::none, element(value.tensor, here)}});
  }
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
  std::map<Buffer, int> outputs_in;
  for (const Output& output : result.outputs) ++outputs_in[storage_of(result, output.tensor)];
  const std::map<Buffer, Uses> now = uses_of(result);
  std::set<Buffer> claimed;
  for (Output& output : result.outputs) {
    if (output.overwrites.defined() || output.role == Output::Role::shared) continue;
    const Buffer storage = storage_of(result, output.tensor);
    const bool may_move = outputs_in[storage] == 1 && is_unread(result, output.tensor, now);
    const bool is_own = result[storage].as<Define>() != nullptr && !is_constant(output.tensor) &&
                        (output.role != Output::Role::moved || may_move) &&
                        claimed.insert(storage).second;
    if (!is_own) output.tensor = result.add(copy_of(result[output.tensor], output.tensor->dtype));
  }
  write_back(result);
  return result;
}

}  // namespace tw::program
