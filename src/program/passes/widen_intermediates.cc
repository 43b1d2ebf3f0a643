#include "program/dataflow.h"
#include "program/passes/passes.h"

namespace tw::program {
namespace {

/// Whether storing `e` as `narrow` changes nothing: it only moves such elements, or is a cast.
bool is_stored_exactly(const Expr& e, DType narrow) {
  if (const auto* choice = e.as<Select>())
    return is_stored_exactly(choice->if_true, narrow) &&
           is_stored_exactly(choice->if_false, narrow);
  if (const auto* real = e.as<FloatImm>()) return round_to(narrow, real->value) == real->value;
  const auto* wide = e.as<Cast>();
  return wide != nullptr && wide->value.dtype() == narrow;
}

Buffer with_type(Program& program, const Buffer& tensor, DType dtype) {
  return tensor->dtype == dtype ? tensor : program.add(copy_of(program[tensor], dtype));
}

Buffer add_widened(Program& made, Op op) {
  const Buffer old = op.tensor;
  if (!is_narrow_float(old->dtype)) return made.add(std::move(op));
  const auto* define = op.as<Define>();
  auto* update = op.as<Update>();
  // A state keeps its type.
  if (update != nullptr && update->on_state == Update::OnState::no &&
      (update->combine != Reducer::none || !is_stored_exactly(update->value, old->dtype))) {
    update->old = with_type(made, update->old, DType::f32);
  }
  const Buffer source = source_of(op);
  const bool widens = define != nullptr ? !is_stored_exactly(define->value, old->dtype)
                                        : source.defined() && source->dtype != old->dtype;
  const Buffer own = widens ? made.new_tensor(DType::f32, old->shape) : old;
  return made.add(with_tensors(std::move(op), [&](const Buffer& t) { return t == old ? own : t; }));
}

}  // namespace

Program widen_intermediates(const Program& program) {
  Program wide =
      rebuild(program, [](Program& made, Op op) { return add_widened(made, std::move(op)); });
  for (size_t i = 0; i < wide.outputs.size(); ++i) {
    Buffer& tensor = wide.outputs[i].tensor;
    tensor = with_type(wide, tensor, program.outputs[i].tensor->dtype);
  }
  return wide;
}

}  // namespace tw::program
