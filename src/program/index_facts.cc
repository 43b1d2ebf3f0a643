#include "program/index_facts.h"

#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/formulas.h"
#include "support/lists.h"

namespace tw::program {
namespace {

Expr with_single_indices_at_zero(Expr e, const IndexRanges& ranges) {
  Substitution zeros;
  for (const IndexRange& range : ranges) {
    if (!range.start.defined() && is_const(range.end, 1)) zeros.emplace_back(range.var, 0);
  }
  return substitute(std::move(e), zeros);
}

Expr without_single_ranges(Ref<Reduce> node) {
  if (gives_position(*node)) return node;
  const IndexRanges ranges = node->ranges;
  std::erase_if(node.edit().ranges, [](const IndexRange& range) {
    return !range.start.defined() && is_const(range.end, 1);
  });
  return with_single_indices_at_zero(node->ranges.empty() ? node->term : Expr(node), ranges);
}

bool is_index_arithmetic(BinaryOp op, const Expr& b) {
  if (op == BinaryOp::floor_div || op == BinaryOp::floor_mod) return as_int(b) > 0;
  if (b.dtype() == DType::boolean) return op == BinaryOp::bit_and || op == BinaryOp::bit_or;
  return op <= BinaryOp::mul || op == BinaryOp::min || op == BinaryOp::max || is_comparison(op);
}

}  // namespace

IndexFacts::IndexFacts(const Program& program, const Define& define) : facts_(program.facts()) {
  for (const IndexRange& axis : define.axes) declare(axis);
  visit<Reduce>(define.value, [&](const Reduce& node) {
    for (const IndexRange& range : node.ranges) declare(range);
  });
}

void IndexFacts::declare(const IndexRange& range) {
  const std::optional<Expr> end = range.start.defined() ? std::nullopt : value_of(range.end);
  if (!end || !facts_.depends_only_on_sizes(*end)) return;
  known_.push_back({range.var, {}, *end});
  // With no value to take, anything would follow about it.
  if (!is_const(*end, 0)) facts_.bind(range.var, *end);
}

std::optional<Expr> IndexFacts::as_index(const Expr& e) const {
  if (e.dtype() != DType::index && e.dtype() != DType::i64 && e.dtype() != DType::boolean)
    return std::nullopt;
  if (const auto number = as_int(e)) {
    // With larger ones the arithmetic of indices, which must not wrap, could overflow.
    if (*number > kMaxExtent || *number < -kMaxExtent) return std::nullopt;
    return e.dtype() == DType::boolean ? e : Expr(*number);
  }
  if (e.as<Variable>() != nullptr)
    return axis_of(known_, e) || facts_.depends_only_on_sizes(e) ? std::optional(e) : std::nullopt;
  if (e.as<Load>() != nullptr || e.as<Reduce>() != nullptr) return std::nullopt;

  Dims x;
  const auto take = [&](const Expr& child) {
    return x.emplace_back(as_index(child).value_or(Expr())).defined();
  };
  if (!all_children(e, take)) return std::nullopt;
  if (e.as<Select>() != nullptr) return select(x[0], x[1], x[2]);
  if (const auto* node = e.as<Binary>()) {
    return is_index_arithmetic(node->op, x[1]) ? std::optional(binary(node->op, x[0], x[1]))
                                               : std::nullopt;
  }
  if (const auto* node = e.as<Unary>()) {
    if (node->op == UnaryOp::neg) return 0 - x[0];
    return e.dtype() == DType::boolean ? std::optional(negation(x[0])) : std::nullopt;
  }
  const bool only_widens = e.dtype() == DType::i64 && x[0].dtype() == DType::index;
  return only_widens ? std::optional(x[0]) : std::nullopt;
}

Expr IndexFacts::simplified(Expr e) {
  return as_int(e) || e.as<Variable>() != nullptr ? e : simplify(std::move(e), facts_);
}

std::optional<Expr> IndexFacts::value_of(const Expr& e) {
  const std::optional<Expr> value = as_index(e);
  return value ? std::optional(simplified(*value)) : std::nullopt;
}

std::optional<Linear> IndexFacts::affine(const Expr& e) {
  const std::optional<Expr> value = value_of(e);
  if (!value || value->dtype() != DType::index) return std::nullopt;
  const Linear form(*value);
  const auto is_name = [](const Linear::Term& part) { return part.atom.as<Variable>() != nullptr; };
  return all_of(form.terms, is_name) ? std::optional(form) : std::nullopt;
}

std::optional<Expr> IndexFacts::extent_of(const Expr& index) const {
  const std::optional<size_t> own = axis_of(known_, index);
  return own ? std::optional(known_[*own].end) : std::nullopt;
}

std::optional<Expr> fixed_extent(const Program& program, const IndexRange& range) {
  return IndexFacts(program, {{range}}).extent_of(range.var);
}

void tidy(const Program& program, Define& define) {
  define.value = rewrite<Reduce>(with_single_indices_at_zero(std::move(define.value), define.axes),
                                 without_single_ranges);
  IndexFacts indices(program, define);
  define.value = rewrite_exprs(std::move(define.value), [&](Expr part) -> Expr {
    if (const auto* choice = part.as<Select>()) {
      const std::optional<Expr> condition = indices.value_of(choice->condition);
      if (condition && as_int(*condition))
        return is_const(*condition, 0) ? choice->if_false : choice->if_true;
    }
    const auto* read = part.as<Load>();
    if (read == nullptr) return part;
    return load(read->buffer, mapped(read->indices, [&](const Expr& subscript) {
                  return indices.value_of(subscript).value_or(subscript);
                }));
  });
}

}  // namespace tw::program
