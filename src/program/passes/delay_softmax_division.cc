#include "ir/build.h"
#include "ir/equal.h"
#include "program/dataflow.h"
#include "program/index_facts.h"
#include "program/passes/passes.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// The reduction by `reducer` that `e` reads, if it reads one.
std::optional<Ref<Reduce>> reduction_at(const Program& program, const Expr& e, Reducer reducer) {
  const Load* read = as_element(e);
  const Reduce* own = read != nullptr ? reduction_of(program[read->buffer]) : nullptr;
  if (own == nullptr || own->reducer != reducer || own->finds_position) return std::nullopt;
  return Ref<Reduce>(value_at(*program[read->buffer].as<Define>(), read->indices));
}

/// Whether the element that `e` reads is one of the terms of `sum`.
bool is_term_of(const Expr& e, const Reduce& sum) {
  const Load* read = as_element(e);
  const Load* term = as_element(sum.term);
  if (read == nullptr || term == nullptr || read->buffer != term->buffer) return false;
  Dims subscripts = term->indices;
  for (const IndexRange& range : sum.ranges) {
    const auto is_own = [&](const Expr& subscript) { return subscript.same_as(range.var); };
    const size_t axis = std::ranges::find_if(term->indices, is_own) - term->indices.begin();
    if (axis == subscripts.size() || range.start.defined() ||
        !equal(range.end, read->buffer->shape[axis]))
      return false;
    subscripts[axis] = read->indices[axis];
  }
  return equal(subscripts, read->indices);
}

/// Whether it is `sum(exp(x - max(x)))`. Each term is then at most 1, and the sum at least 1.
bool sums_shifted_exponentials(const Program& program, const Reduce& sum) {
  const Expr term = through_maps(program, sum.term);
  const auto* power = term.as<Unary>();
  if (power == nullptr || power->op != UnaryOp::exp) return false;
  const Expr exponent = through_maps(program, power->a);
  const Binary* shift = as_binary(exponent, BinaryOp::sub);
  if (shift == nullptr || is_reduced(shift->b, sum)) return false;
  const auto peak = reduction_at(program, shift->b, Reducer::max);
  return peak &&
         equal(canonical(*peak), canonical(reduced_over(Reducer::max, sum.ranges, shift->a)));
}

/// Also where it is written as a product with a reciprocal.
std::optional<Binary> as_quotient(const Program& program, const Expr& e) {
  const Expr formula = through_maps(program, e);
  if (const Binary* quotient = as_binary(formula, BinaryOp::div)) return *quotient;
  const Binary* product = as_binary(formula, BinaryOp::mul);
  if (product == nullptr) return std::nullopt;
  for (const auto& [a, b] : {std::pair(product->a, product->b), {product->b, product->a}}) {
    const Expr factor = through_maps(program, b);
    const Binary* inverse = as_binary(factor, BinaryOp::div);
    if (inverse != nullptr && equal(inverse->a, number(b.type(), 1)))
      return Binary{BinaryOp::div, a, inverse->b};
  }
  return std::nullopt;
}

/// Whether it is a softmax's quotient, with one divisor for all the terms of `product`.
bool is_softmax(const Program& program, const Binary& quotient, const Reduce& product) {
  if (is_reduced(quotient.b, product)) return false;
  const auto total = reduction_at(program, quotient.b, Reducer::sum);
  return total && is_term_of(quotient.a, **total) && sums_shifted_exponentials(program, **total);
}

/// A sum of no terms is 0, whatever their divisor would have been.
bool has_terms(const Program& program, const Reduce& sum) {
  return all_of(sum.ranges, [&](const IndexRange& range) {
    const std::optional<Expr> extent = fixed_extent(program, range);
    return extent && program.facts().bounds(*extent).lo > 0;
  });
}

}  // namespace

Program delay_softmax_division(const Program& program) {
  const std::map<Buffer, Uses> uses = uses_of(program);
  Constancy is_constant(program);
  return rebuild(program, [&](Program& made, Op op) {
    const Binary* product = summed_product(op);
    if (product == nullptr || !is_contraction(op) || !has_terms(made, *reduction_of(op)) ||
        op.as<Define>()->may_quantize)
      return made.add(std::move(op));
    for (const bool is_first : {true, false}) {
      const Expr& factor = is_first ? product->a : product->b;
      const Load* read = as_element(factor);
      if (read == nullptr || !is_map(program[read->buffer]) || is_constant(read->buffer) ||
          !uses.at(read->buffer).is_private()) {
        continue;
      }
      const std::optional<Binary> quotient = as_quotient(program, factor);
      Reduce sum = *reduction_of(op);
      if (!quotient || !is_softmax(program, *quotient, sum)) continue;

      sum.term = is_first ? binary(BinaryOp::mul, quotient->a, product->b)
                          : binary(BinaryOp::mul, product->a, quotient->a);
      Define& define = *op.as<Define>();
      const Buffer total = made.new_tensor(op.tensor->dtype, op.tensor->shape);
      made.add(defining(total, op.label, [&](const Dims& own) {
        return at_indices(reduce(sum), define.axes, own);
      }));
      define.value = binary(BinaryOp::div, element(total, indices_of(define.axes)), quotient->b);
      break;
    }
    return made.add(std::move(op));
  });
}

}  // namespace tw::program
