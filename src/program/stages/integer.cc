#include "program/stages/integer.h"

#include <algorithm>
#include <bit>

#include "interp/scalar.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/formulas.h"
#include "support/integer_bits.h"

namespace tw::program {
namespace {

constexpr int64_t kIndexLimit = int64_t{1} << 62;
/// Multiplying out products of sums takes time that is exponential in their number.
constexpr int64_t kMostTerms = 64;
/// An operand is copied to keep a result an `index` only if it is this small.
constexpr int64_t kMostCopiedNodes = 32;

bool is_index(const Operand& a) { return a.expr.dtype() == DType::index; }
bool is_copyable(const Operand& a) { return is_index(a) && node_count(a.expr) <= kMostCopiedNodes; }
bool has_room(Interval range) { return range.lo >= -kIndexLimit && range.hi <= kIndexLimit; }

/// What may have overflowed has wrapped, and may be anything.
Interval unless_wrapped(Interval range) { return range.is_bounded() ? range : Interval{}; }

Interval power_range(Interval base, int64_t exponent) {
  Interval result = Interval::point(1);
  // Past 64 factors, a base has either overflowed or only its sign left to change.
  const int64_t factors = exponent > 64 ? 64 + exponent % 2 : exponent;
  for (int64_t i = 0; i < factors; ++i) result = unless_wrapped(result * base);
  if (exponent % 2 == 0 && result.is_bounded()) result.lo = std::max<int64_t>(result.lo, 0);
  return result;
}

/// The range of a bitwise operation: no result needs more bits than both operands.
Interval bits_range(BinaryOp op, Interval a, Interval b) {
  if (op == BinaryOp::bit_and && (a.lo >= 0 || b.lo >= 0)) {
    return {0, std::min(a.lo >= 0 ? a.hi : b.hi, b.lo >= 0 ? b.hi : a.hi)};
  }
  const Interval both = hull(a, b);
  const auto widest = static_cast<uint64_t>(std::max(both.hi, ~both.lo));
  const auto ones = static_cast<int64_t>(std::bit_ceil(widest + 1) - 1);
  return {both.lo >= 0 ? 0 : ~ones, ones};
}

Interval range_of(BinaryOp op, Interval a, Interval b) {
  switch (op) {
    case BinaryOp::add:
    case BinaryOp::sub:
    case BinaryOp::mul:
    case BinaryOp::floor_div: return unless_wrapped(arithmetic_range(op, a, b));
    case BinaryOp::floor_mod:
    case BinaryOp::min:
    case BinaryOp::max: return arithmetic_range(op, a, b);
    case BinaryOp::pow: return power_range(a, b.lo);
    case BinaryOp::shl:
      if (b.lo < 0 || b.hi > 62) return {};
      return unless_wrapped(a * Interval{shift_left(1, b.lo), shift_left(1, b.hi)});
    case BinaryOp::shr: return hull(a, {a.lo < 0 ? -1 : 0, a.hi < 0 ? -1 : 0});
    default: return bits_range(op, a, b);
  }
}

/// The same value by the operators that the simplifier knows, where there is such a form.
std::optional<Operand> as_index_arithmetic(BinaryOp op, const Operand& a, const Operand& b,
                                           Overflow overflow) {
  const int64_t n = as_int(b.expr).value_or(-1);
  if (!is_index(a) || n < 0 || n >= kIndexLimit) return std::nullopt;
  if ((op == BinaryOp::shl || op == BinaryOp::shr) && n < 62) {
    return integer_binary(op == BinaryOp::shl ? BinaryOp::mul : BinaryOp::floor_div, a,
                          integer_constant(shift_left(1, n)), overflow);
  }
  if (op == BinaryOp::bit_and && (n & (n + 1)) == 0) {
    return integer_binary(BinaryOp::floor_mod, a, integer_constant(n + 1), overflow);
  }
  if (op == BinaryOp::pow && overflow == Overflow::refused && n <= 4 && is_copyable(a)) {
    Operand result = integer_constant(1);
    for (int64_t i = 0; i < n; ++i) result = integer_binary(BinaryOp::mul, result, a, overflow);
    return result;
  }
  return std::nullopt;
}

}  // namespace

Operand integer_constant(int64_t value) {
  const Interval range = Interval::point(value);
  return {int_imm(has_room(range) ? DType::index : DType::i64, value), range};
}

Operand integer_unary(UnaryOp op, const Operand& a, Overflow overflow) {
  if (op == UnaryOp::popcount) {
    if (const auto value = as_int(a.expr))
      return integer_constant(std::popcount(static_cast<uint64_t>(*value)));
    const int most = a.range.lo < 0 ? 64 : std::bit_width(static_cast<uint64_t>(a.range.hi));
    return {unary(op, converted(DType::i64, a.expr)), {0, most}};
  }
  Operand opposite =
      integer_binary(BinaryOp::sub, integer_constant(op == UnaryOp::invert ? -1 : 0), a, overflow);
  if (op != UnaryOp::abs) return opposite;
  Operand result = integer_binary(BinaryOp::max, a, opposite, overflow);
  if (result.range.is_bounded()) result.range.lo = std::max<int64_t>(result.range.lo, 0);
  if (!is_copyable(a)) result.expr = unary(UnaryOp::abs, converted(DType::i64, a.expr));
  return result;
}

Operand integer_binary(BinaryOp op, const Operand& a, const Operand& b, Overflow overflow) {
  const Interval range = range_of(op, a.range, b.range);
  const std::optional<int64_t> x = as_int(a.expr);
  const std::optional<int64_t> y = as_int(b.expr);
  if (x && y && (overflow == Overflow::wraps || has_room(range))) {
    return integer_constant(
        interp::apply(op, DType::i64, interp::whole(*x), interp::whole(*y)).whole);
  }
  if (!x) {
    if (auto rewritten = as_index_arithmetic(op, a, b, overflow)) return *std::move(rewritten);
  }

  int64_t terms = 1;
  if (op == BinaryOp::add || op == BinaryOp::sub) terms = a.terms + b.terms;
  if (op == BinaryOp::mul) terms = a.terms * b.terms;
  const bool stays_small = op != BinaryOp::mul || x || y || terms <= kMostTerms;
  const bool cannot_overflow = has_room(range) || (overflow == Overflow::refused && !(x && y));
  if (op <= BinaryOp::max && op != BinaryOp::pow && is_index(a) && is_index(b) && stays_small &&
      cannot_overflow) {
    return {binary(op, a.expr, b.expr), range, terms};
  }
  return {binary(op, converted(DType::i64, a.expr), converted(DType::i64, b.expr)), range};
}

Interval reduced_range(Reducer reducer, Interval range, Interval count) {
  if (reducer == Reducer::sum) return unless_wrapped(range * count);
  if (reducer != Reducer::prod) return count.lo > 0 ? range : Interval{};
  const Interval with_one = hull(range, Interval::point(1));
  return power_range(with_one, count.hi | (with_one.lo < 0 ? 1 : 0));
}

}  // namespace tw::program
