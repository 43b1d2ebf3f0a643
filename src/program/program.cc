#include "program/program.h"

#include "arith/simplify.h"

namespace tw::program {

Buffer Program::add(Op op) {
  TW_CHECK(positions_.emplace(op.tensor->id, ops_.size()).second);
  return ops_.emplace_back(std::move(op)).tensor;
}

Program Program::without_ops() const {
  Program empty;
  empty.name = name;
  empty.sizes = sizes;
  empty.defaults = defaults;
  empty.sizing = sizing;
  empty.state = state;
  empty.flow = flow;
  empty.origins = origins;
  return empty;
}

Facts Program::facts() const { return Facts(Func{.sizes = sizes}); }

Expr Program::simplified(Expr extent) const {
  if (as_int(extent) || extent.as<Variable>() != nullptr) return extent;
  Facts known = facts();
  return simplify(std::move(extent), known);
}

Buffer Program::new_tensor(DType dtype, Dims shape) const {
  for (Expr& extent : shape) extent = simplified(std::move(extent));
  return {"t", dtype, std::move(shape)};
}

}  // namespace tw::program
