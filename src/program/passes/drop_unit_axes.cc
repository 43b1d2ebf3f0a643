#include "program/passes/passes.h"
#include "program/rebuild.h"
#include "program/subscripts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

Dims squeezed(Dims shape) {
  return filtered(std::move(shape), [](const Expr& extent) { return !is_const(extent, 1); });
}

Terms without_unit_axes(const Terms& subscripts, const Dims& shape) {
  Terms kept;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!is_const(shape[axis], 1)) kept.push_back(subscripts[axis]);
  }
  return kept;
}

/// Whether a subscript that could be wrong would go, and its check with it.
bool checks_unit_axis(const Terms& subscripts, const Dims& shape, Indices& indices) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!is_const(shape[axis], 1)) continue;
    const Term& subscript = subscripts[axis];
    if (subscript.kind == Term::Kind::integer ? subscript.integer != 0
                                              : !indices.value_of(subscript)) {
      return true;
    }
  }
  return false;
}

}  // namespace

Program drop_unit_axes(const Program& graph) {
  // A node gives way to a squeezed one and a reshape of that, through which others may read it.
  return rebuild(graph, [](Program& made, Value, Node node) {
    made.set_label(node.label);
    tidy(made, node);
    const Dims shape = node.shape;
    if (node.kind == Node::Kind::update)
      return made.reshape(made.reshape(made.add(std::move(node)), squeezed(shape)), shape);

    Indices indices(made, node);
    edit_parts(node.definition.value, [&](Term& part) {
      if (part.word == kSelf) part.operands = without_unit_axes(part.operands, shape);
      const std::optional<Value> value = value_read(part);
      if (!value || checks_unit_axis(part.operands, made[*value].shape, indices)) return;
      part = read_term(made[*value].source, without_unit_axes(part.operands, made[*value].shape));
    });
    Terms renamed;
    size_t kept = 0;
    for (const Expr& extent : shape)
      renamed.push_back(is_const(extent, 1) ? integer_term(0) : name_term(index_name(kept++)));
    node.definition.value = formula_at(node, renamed);
    node.shape = squeezed(shape);
    return made.reshape(made.add(std::move(node)), shape);
  });
}

}  // namespace tw::program
