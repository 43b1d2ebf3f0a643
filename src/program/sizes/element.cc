#include "program/sizes/element.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "ir/build.h"
#include "support/error.h"
#include "support/integers.h"

namespace tw::program {
namespace {

/// Bounds denominators and the numerators of numbers, so that their products cannot overflow.
constexpr int64_t kFractionLimit = int64_t{1} << 30;

/// A float holds every whole number up to this, with a bit to spare.
int64_t exact_limit(DType type) {
  switch (type) {
    case DType::bf16: return int64_t{1} << 7;
    case DType::f16: return int64_t{1} << 10;
    case DType::f32: return int64_t{1} << 23;
    default: return int64_t{1} << 52;
  }
}

/// Exporters write the ends of `int64_t` for "no limit". A smaller number compares the same.
Expr comparable(const Element& a) {
  constexpr int64_t kFar = int64_t{1} << 61;
  if (!a.is_number()) return a.symbol;
  if (a.dtype == DType::u64 && a.number.whole < 0) return kFar;
  return std::clamp(a.number.whole, -kFar, kFar);
}

bool is_far(const Element& a) { return a.is_number() && !is_const(comparable(a), a.number.whole); }

}  // namespace

std::pair<int64_t, int64_t> simple_fraction(float stated) {
  // The convergents of its continued fraction, which ends because a float is a ratio.
  int64_t divisor = int64_t{1} << 40;
  auto dividend = static_cast<int64_t>(std::ldexp(stated, 40));
  std::array<int64_t, 2> over = {0, 1};
  std::array<int64_t, 2> under = {1, 0};
  do {
    const int64_t whole = dividend / divisor;
    dividend = std::exchange(divisor, dividend % divisor);
    over = {over[1], whole * over[1] + over[0]};
    under = {under[1], whole * under[1] + under[0]};
  } while (static_cast<float>(static_cast<double>(over[1]) / static_cast<double>(under[1])) !=
           stated);
  return {over[1], under[1]};
}

void ElementArithmetic::refuse(std::string_view operation, const Element& a,
                               const Element& b) const {
  const Expr& cause = a.is_number() ? b.symbol : a.symbol;
  extents_.fail_over_range(fmt::format("a shape depends on '{}' of {}, which has no exact form",
                                       operation, extents_.describe(cause)),
                           cause);
}

Element ElementArithmetic::integer(DType type, const Expr& value) const {
  const Expr simple = extents_.simplified(value);
  if (const auto known = as_int(simple)) return {type, interp::whole(wrap_to(type, *known))};
  const Element result{.dtype = type, .symbol = simple};
  if (type == DType::boolean) return result;
  const Interval range = extents_.bounds(simple);
  const bool fits = wrap_to(type, range.lo) == range.lo && wrap_to(type, range.hi) == range.hi;
  if (!fits || (type == DType::u64 && !extents_.proves(le(0, simple))))
    refuse(name_of(type), result, result);
  return result;
}

Element ElementArithmetic::truth(const Expr& comparison) const {
  return integer(DType::boolean, extents_.indicator(comparison));
}

Element ElementArithmetic::fraction(DType type, const Expr& numerator, int64_t denominator) const {
  const Linear form(extents_.simplified(numerator));
  const int64_t common = std::gcd(std::gcd(form.common_factor(), form.constant), denominator);
  Element result{.dtype = type,
                 .symbol = extents_.simplified(floor_div(form.to_expr(), common)),
                 .denominator = denominator / common};
  if (const auto known = as_int(result.symbol)) {
    const double value = static_cast<double>(*known) / static_cast<double>(result.denominator);
    return {type, interp::real(round_to(type, value))};
  }
  const Interval range = extents_.bounds(result.symbol);
  const int64_t limit = exact_limit(type);
  if (range.lo < -limit || range.hi > limit ||
      result.denominator > std::min(limit, kFractionLimit)) {
    refuse(name_of(type), result, result);
  }
  result.is_exact = std::has_single_bit(static_cast<uint64_t>(result.denominator));
  return result;
}

Element ElementArithmetic::as_fraction(const Element& a, const Element& other) const {
  if (!a.is_number()) return a;
  for (int64_t denominator = 1; denominator <= kFractionLimit; denominator *= 2) {
    const double numerator = a.number.real * static_cast<double>(denominator);
    if (!(std::abs(numerator) <= kFractionLimit)) break;
    if (numerator == std::floor(numerator)) {
      return {a.dtype, {}, static_cast<int64_t>(numerator), denominator};
    }
  }
  refuse("arithmetic", a, other);
}

std::optional<Element> ElementArithmetic::decimal_multiple(const Element& whole,
                                                           const Element& factor) const {
  constexpr int64_t kMostTried = int64_t{1} << 16;
  const auto scale = static_cast<float>(factor.number.real);
  const Interval range = extents_.bounds(whole.symbol);
  const bool is_moderate = scale * kMostTried >= 1 && scale <= kMostTried;
  if (whole.denominator != 1 || !is_moderate || range.lo < 0 || range.hi > kMostTried)
    return std::nullopt;
  const auto [over, under] = simple_fraction(scale);
  bool floors = true;
  bool ceils = true;
  for (int64_t n = range.lo; n <= range.hi; ++n) {
    const float product = static_cast<float>(n) * scale;
    floors = floors && static_cast<int64_t>(std::floor(product)) == floor_div(n * over, under);
    ceils = ceils && static_cast<int64_t>(std::ceil(product)) == ceil_div(n * over, under);
  }
  if (!floors && !ceils) return std::nullopt;
  Element result = fraction(DType::f32, whole.symbol * over, under);
  if (floors != ceils) {
    result.is_exact = false;
    result.only_rounding = floors ? UnaryOp::floor : UnaryOp::ceil;
  }
  return result;
}

Element ElementArithmetic::convert(DType type, const Element& a) const {
  if (type == a.dtype) return a;
  if (a.is_number()) return {type, interp::convert(type, a.dtype, a.number)};
  if (type == DType::boolean) return truth(binary(BinaryOp::ne, a.symbol, 0));
  if (a.only_rounding && (is_float(type) || a.only_rounding != UnaryOp::floor))
    refuse(name_of(type), a, a);
  if (is_float(type)) return fraction(type, a.symbol, a.denominator);
  if (a.denominator == 1) return integer(type, a.symbol);
  return integer(
      type, extents_.choose(extents_.indicator(le(0, a.symbol)), floor_div(a.symbol, a.denominator),
                            ceil_div(a.symbol, a.denominator)));
}

Element ElementArithmetic::apply(UnaryOp op, const Element& a) const {
  if (a.is_number()) return {a.dtype, interp::apply(op, a.dtype, a.number)};
  if (a.only_rounding && a.only_rounding != op) refuse(name_of(op), a, a);
  const auto with = [&](const Expr& numerator, int64_t denominator) {
    return is_float(a.dtype) ? fraction(a.dtype, numerator, denominator)
                             : integer(a.dtype, numerator);
  };
  switch (op) {
    case UnaryOp::neg: return with(0 - a.symbol, a.denominator);
    case UnaryOp::invert: return integer(a.dtype, (a.dtype == DType::boolean ? 1 : -1) - a.symbol);
    case UnaryOp::abs: return with(max(a.symbol, 0 - a.symbol), a.denominator);
    case UnaryOp::floor: return with(floor_div(a.symbol, a.denominator), 1);
    case UnaryOp::ceil: return with(ceil_div(a.symbol, a.denominator), 1);
    default:
      if (op == UnaryOp::round && a.denominator == 1) return a;
      refuse(name_of(op), a, a);
  }
}

Element ElementArithmetic::apply(BinaryOp op, const Element& a, const Element& b) const {
  if (a.is_number() && b.is_number()) {
    return {is_comparison(op) ? DType::boolean : a.dtype,
            interp::apply(op, a.dtype, a.number, b.number)};
  }
  if (op == BinaryOp::mul && a.dtype == DType::f32 && a.is_number() != b.is_number()) {
    if (auto product = a.is_number() ? decimal_multiple(b, a) : decimal_multiple(a, b))
      return *std::move(product);
  }
  if (is_float(a.dtype)) return float_binary(op, as_fraction(a, b), as_fraction(b, a));
  return integer_binary(op, a, b);
}

Element ElementArithmetic::choose(const Element& condition, const Element& a,
                                  const Element& b) const {
  const auto chosen = [&](const Expr& x, const Expr& y) {
    return extents_.choose(condition.symbol, x, y);
  };
  if (!is_float(a.dtype)) {
    if (is_far(a) || is_far(b)) refuse("if", condition, condition);
    return integer(a.dtype, chosen(a.as_index(), b.as_index()));
  }
  const Element x = as_fraction(a, condition);
  const Element y = as_fraction(b, condition);
  if (!x.is_exact || !y.is_exact) refuse("if", condition, condition);
  return fraction(a.dtype, chosen(x.symbol * y.denominator, y.symbol * x.denominator),
                  x.denominator * y.denominator);
}

Element ElementArithmetic::integer_binary(BinaryOp op, const Element& a, const Element& b) const {
  const Expr x = comparable(a);
  const Expr y = comparable(b);
  if (is_comparison(op)) return truth(binary(op, x, y));
  if (a.dtype == DType::boolean) {
    if (op == BinaryOp::bit_xor) return truth(binary(BinaryOp::ne, x, y));
    return integer(a.dtype, op == BinaryOp::bit_and || op == BinaryOp::min ? min(x, y) : max(x, y));
  }
  if (op == BinaryOp::min || op == BinaryOp::max) {
    if (const std::optional<bool> ordered = extents_.truth_of(le(x, y))) {
      return *ordered == (op == BinaryOp::min) ? a : b;
    }
  }
  if (is_far(a) || is_far(b) || op > BinaryOp::max) refuse(name_of(op), a, b);
  if (op == BinaryOp::pow) {
    constexpr int64_t kHighestPower = 4;
    if (!b.is_number() || b.number.whole > kHighestPower) refuse(name_of(op), a, b);
    return integer(a.dtype, product(Dims(b.number.whole, x)));
  }
  if ((op == BinaryOp::floor_div || op == BinaryOp::floor_mod) && extents_.proves(lt(0, y))) {
    if (const std::optional<Expr> whole = extents_.quotient(x, y)) {
      return integer(a.dtype, op == BinaryOp::floor_div ? *whole : 0);
    }
  }
  return integer(a.dtype, binary(op, x, y));
}

Element ElementArithmetic::float_binary(BinaryOp op, const Element& a, const Element& b) const {
  const auto refused = [&] { refuse(name_of(op), as_int(a.symbol) ? b : a, b); };
  if (!a.is_exact || !b.is_exact) refused();
  // Over the common denominator.
  const int64_t denominator = a.denominator * b.denominator;
  const Expr x = a.symbol * b.denominator;
  const Expr y = b.symbol * a.denominator;
  if (is_comparison(op)) return truth(binary(op, x, y));
  if (op == BinaryOp::mul) return fraction(a.dtype, a.symbol * b.symbol, denominator);
  if (op == BinaryOp::div) {
    if (as_int(y) > 0) return fraction(a.dtype, x, as_int(y).value_or(1));
    const std::optional<Expr> whole = extents_.quotient(x, y);
    if (whole && extents_.proves(lt(0, y))) return fraction(a.dtype, *whole, 1);
  }
  if (op != BinaryOp::add && op != BinaryOp::sub && op != BinaryOp::min && op != BinaryOp::max) {
    refused();
  }
  return fraction(a.dtype, binary(op, x, y), denominator);
}

}  // namespace tw::program
