// A reduction that is the same when two of its indices change places, from one triangle.
#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// Below these, tiles on the diagonal and the copy of the other triangle take what is saved.
constexpr double kLeastSide = 64;
constexpr double kLeastTerms = 48;

Expr with_sorted_operands(const Expr& e) {
  const Binary& node = *e.as<Binary>();
  return ExprOrder()(node.b, node.a) ? binary(node.op, node.b, node.a) : e;
}

/// The same for all that differ only in ways that a sum of products may.
Expr unordered(Expr e) {
  const auto up_to_sign = [](const Expr& a) {
    return as_binary(a, BinaryOp::sub) != nullptr ? with_sorted_operands(a) : a;
  };
  return rewrite_exprs(std::move(e), [&](Expr part) {
    if (const auto* node = part.as<Unary>(); node != nullptr && node->op == UnaryOp::abs)
      return is_unsigned(part.dtype()) ? part : unary(UnaryOp::abs, up_to_sign(node->a));
    const auto* node = part.as<Binary>();
    if (node == nullptr) return part;
    if (const auto* power = node->b.as<FloatImm>();
        node->op == BinaryOp::pow && power != nullptr && std::fmod(power->value, 2) == 0)
      return binary(BinaryOp::pow, up_to_sign(node->a), node->b);
    if (node->op == BinaryOp::mul) {
      std::vector<Expr> factors = factors_of_product(part);
      if (factors.size() == 2 && equal(factors[0], factors[1]))
        factors = mapped(factors, up_to_sign);
      std::ranges::sort(factors, ExprOrder());
      return product_of_factors(factors);
    }
    const bool commutes = node->op == BinaryOp::add || node->op == BinaryOp::min ||
                          node->op == BinaryOp::max || node->op == BinaryOp::eq ||
                          node->op == BinaryOp::ne;
    return commutes ? with_sorted_operands(part) : part;
  });
}

/// Only a result that lies whole in memory anyway gains: the other triangle is read from afar.
bool is_held_whole(const Program& program, const std::map<Buffer, Uses>& uses, const Buffer& own) {
  if (!uses.contains(own)) return false;
  return uses.at(own).is_pinned || any_of(uses.at(own).readers, [&](const Buffer& reader) {
           return is_map(program[reader]) && equal(reader->shape, own->shape) &&
                  is_held_whole(program, uses, reader);
         });
}

std::optional<Expr> from_triangle(Program& made, const Op& op, const Scope& scope,
                                  const Expr& part) {
  const auto* node = part.as<Reduce>();
  if (node == nullptr || !is_float(part.dtype()) || looks_up(part) || loads_from(part, op.tensor) ||
      scope.ranges().size() != op.tensor->shape.size() ||
      typical_points(made, node->ranges) < kLeastTerms)
    return std::nullopt;
  const IndexRanges axes = scope.used_by(part);
  for (size_t column = 1; column < axes.size(); ++column) {
    for (size_t row = 0; row < column; ++row) {
      const Var& i = axes[row].var;
      const Var& j = axes[column].var;
      const Substitution swap = {{i, j}, {j, i}};
      if (!equal(axes[row].end, axes[column].end) ||
          typical_points(made, {axes[row]}) < kLeastSide ||
          !equal(unordered(part), unordered(substitute(part, swap))))
        continue;
      const Expr half = stored_over(made, op.tensor->name + ".half", axes, part);
      return select(le(j, i), half, substitute(half, swap));
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Program> use_symmetry(const Program& program, int64_t) {
  const std::map<Buffer, Uses> uses = uses_of(program);
  return change_parts(
      program, [&](Program& made, const Op& op, const Scope& scope, const Expr& part) {
        return part.as<Reduce>() != nullptr && is_held_whole(program, uses, op.tensor)
                   ? from_triangle(made, op, scope, part)
                   : std::nullopt;
      });
}

}  // namespace tw::program
