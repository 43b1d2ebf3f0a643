#include "program/passes/passes.h"
#include "program/rebuild.h"
#include "program/subscripts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Cuts the last digit off the subscript at `axis`, if that is an index and the rest steps over it.
bool split_subscript(Terms& subscripts, Dims& shape, size_t axis, Indices& indices) {
  std::optional<Linear> form = indices.affine(subscripts[axis]);
  if (!form || form->terms.size() < 2) return false;
  const Linear digit = form->extract([](const Linear::Term& term) { return term.factor == 1; });
  if (digit.terms.size() != 1) return false;
  const int64_t base = as_int(indices.extent_of(digit.terms[0].atom).value_or(0)).value_or(0);
  const std::optional<int64_t> extent = as_int(shape[axis]);
  if (base < 2 || !extent || *extent % base != 0 || form->common_factor() % base != 0 ||
      form->constant % base != 0) {
    return false;
  }
  for (Linear::Term& term : form->terms) term.factor /= base;
  form->constant /= base;
  const auto next = static_cast<ptrdiff_t>(axis) + 1;
  subscripts[axis] = term_of(form->to_expr());
  subscripts.insert(subscripts.begin() + next, term_of(digit.terms[0].atom));
  shape[axis] = *extent / base;
  shape.insert(shape.begin() + next, base);
  return true;
}

}  // namespace

Program split_input_axes(const Program& kernel) {
  return rebuild(kernel, [](Program& made, Value, Node node) {
    if (!is_contraction(node)) return made.add(std::move(node));
    Indices indices(made, node);
    edit_parts(node.definition.value, [&](Term& part) {
      const std::optional<Value> value = value_read(part);
      if (!value || made[*value].kind != Node::Kind::input) return;
      Node view = made[*value];
      for (size_t axis = 0; axis < view.shape.size(); ++axis) {
        while (split_subscript(part.operands, view.shape, axis, indices)) {
        }
      }
      if (view.shape.size() > made[*value].shape.size()) part.word = name_of(made.add(view));
    });
    return made.add(std::move(node));
  });
}

}  // namespace tw::program
