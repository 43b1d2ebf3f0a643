#include "program/dataflow.h"
#include "program/index_facts.h"
#include "program/passes/passes.h"

namespace tw::program {
namespace {

/// Cuts the last digit off the subscript at `axis`, if that is an index and the rest steps over it.
bool split_subscript(Dims& subscripts, Dims& shape, size_t axis, IndexFacts& indices) {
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
  subscripts[axis] = form->to_expr();
  subscripts.insert(subscripts.begin() + next, digit.terms[0].atom);
  shape[axis] = *extent / base;
  shape.insert(shape.begin() + next, base);
  return true;
}

}  // namespace

Program split_input_axes(const Program& kernel) {
  return rebuild(kernel, [](Program& made, Op op) {
    if (!is_contraction(op)) return made.add(std::move(op));
    Define& define = *op.as<Define>();
    IndexFacts indices(made, define);
    define.value =
        rewrite_reads(std::move(define.value), [&](const Load& read) -> std::optional<Expr> {
          Op input = made[read.buffer];
          if (input.as<Input>() == nullptr) return std::nullopt;
          Dims subscripts = read.indices;
          Dims shape = read.buffer->shape;
          for (size_t axis = 0; axis < shape.size(); ++axis) {
            while (split_subscript(subscripts, shape, axis, indices)) {
            }
          }
          if (shape.size() == read.indices.size()) return std::nullopt;
          input.tensor = made.new_tensor(read.buffer->dtype, shape);
          return element(made.add(std::move(input)), subscripts);
        });
    return made.add(std::move(op));
  });
}

}  // namespace tw::program
