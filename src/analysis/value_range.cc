#include "analysis/value_range.h"

#include <algorithm>
#include <array>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

/// The powers of two that a shift multiplies or divides by.
Interval shift_factors(Interval counts) {
  if (!is_within(counts, {0, 62})) return {};
  return {int64_t{1} << counts.lo, int64_t{1} << counts.hi};
}

Interval range_of(BinaryOp op, Interval a, Interval b) {
  switch (op) {
    case BinaryOp::floor_div:
    case BinaryOp::floor_mod: return b.lo > 0 ? arithmetic_range(op, a, b) : Interval();
    case BinaryOp::shl: return a * shift_factors(b);
    case BinaryOp::shr:
      if (shift_factors(b).is_bounded()) return floor_div(a, shift_factors(b));
      return hull(a, Interval::point(0));
    case BinaryOp::pow:
      return b == Interval::point(2) ? intersection(a * a, {.lo = 0}) : Interval();
    case BinaryOp::bit_and:
      if (a.lo < 0 && b.lo < 0) return {};
      return {0, std::min(a.lo < 0 ? b.hi : a.hi, b.lo < 0 ? a.hi : b.hi)};
    case BinaryOp::bit_or:
    case BinaryOp::bit_xor: return combined_bits(a, b);
    default: return arithmetic_range(op, a, b);
  }
}

Interval range_of(const Unary& node, Interval a) {
  const Interval negated = Interval::point(0) - a;
  switch (node.op) {
    case UnaryOp::neg: return negated;
    // The lowest value of a type is its own magnitude.
    case UnaryOp::abs: return a.is_bounded() ? Interval{0, std::max(a.hi, negated.hi)} : Interval();
    case UnaryOp::popcount: return {0, int64_t{8} * size_of(node.a.dtype())};
    default: return {};
  }
}

Interval unwrapped_range(const Expr& e) {
  return operation_range(e, [](const Expr& operand) { return value_range(operand); });
}

}  // namespace

Interval operation_range(const Expr& e, FunctionRef<Interval(const Expr&)> of_operand) {
  if (const auto value = as_int(e)) return Interval::point(*value);
  if (const auto* node = e.as<Binary>())
    return range_of(node->op, of_operand(node->a), of_operand(node->b));
  if (const auto* node = e.as<Unary>()) return range_of(*node, of_operand(node->a));
  if (const auto* node = e.as<Cast>()) return of_operand(node->value);
  if (const auto* node = e.as<Select>())
    return hull(of_operand(node->if_true), of_operand(node->if_false));
  return {};
}

Interval range_of_type(DType type) {
  if (type == DType::boolean) return {0, 1};
  if (!is_integer(type) || size_of(type) == 8) return {};
  const int64_t count = int64_t{1} << (8 * size_of(type));
  return is_signed(type) ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

Interval value_range(const Expr& e) {
  const Interval all = range_of_type(e.dtype());
  if (!all.is_bounded() || e.dtype() == DType::boolean) return all;
  const Interval exact = unwrapped_range(e);
  return is_within(exact, all) ? exact : all;
}

Expr widen_early(Expr e) {
  return rewrite<Cast>(std::move(e), [](const Ref<Cast>& node) -> Expr {
    const Expr& inner = node->value;
    if (!holds_all(node.dtype(), inner.dtype())) return node;
    const auto widened = [&](const Expr& part) { return widen_early(cast(node.dtype(), part)); };
    if (const auto value = as_int(inner)) return int_imm(node.dtype(), *value);
    if (const auto* choice = inner.as<Select>())
      return select(choice->condition, widened(choice->if_true), widened(choice->if_false));
    if (!is_within(unwrapped_range(inner), range_of_type(inner.dtype()))) return node;
    if (const auto* conversion = inner.as<Cast>()) return widened(conversion->value);
    const auto* both = inner.as<Binary>();
    using enum BinaryOp;
    if (both == nullptr || !contains(std::array{add, sub, shr, bit_and}, both->op)) return node;
    return binary(both->op, widened(both->a), widened(both->b));
  });
}

}  // namespace tw
