#include "arith/interval.h"

#include <algorithm>
#include <bit>

#include "support/integers.h"

namespace tw {
namespace {

// Ends are worked out in 128 bits, where "no bound" is a number so large that it stays beyond 64
// bits through one sum, or one product with a factor that is not 0.
__extension__ using Wide = __int128;
constexpr Wide kBeyond = Wide{1} << 65;

Wide widen(int64_t end) {
  if (end == Interval::kLowest) return -kBeyond;
  return end == Interval::kHighest ? kBeyond : end;
}

Wide times(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  if (widen(a) != a || widen(b) != b) return (a < 0) == (b < 0) ? kBeyond : -kBeyond;
  return Wide{a} * b;
}

Interval narrow(Wide lo, Wide hi) {
  // A lower end that is too high may be lowered, but must not come to mean "no bound".
  return {static_cast<int64_t>(std::clamp<Wide>(lo, Interval::kLowest, Interval::kHighest - 1)),
          static_cast<int64_t>(std::clamp<Wide>(hi, Interval::kLowest + 1, Interval::kHighest))};
}

}  // namespace

Interval operator+(Interval a, Interval b) {
  return narrow(widen(a.lo) + widen(b.lo), widen(a.hi) + widen(b.hi));
}

Interval operator-(Interval a, Interval b) {
  return narrow(widen(a.lo) - widen(b.hi), widen(a.hi) - widen(b.lo));
}

Interval operator*(Interval a, Interval b) {
  const auto [lo, hi] =
      std::minmax({times(a.lo, b.lo), times(a.lo, b.hi), times(a.hi, b.lo), times(a.hi, b.hi)});
  return narrow(lo, hi);
}

Interval floor_div(Interval a, Interval b) {
  // No quotient is further from 0 than its dividend.
  if (b.lo < 0) return hull(a, Interval::point(0) - a);
  if (b.hi <= 0) return Interval::point(0);
  const int64_t least = std::max<int64_t>(b.lo, 1);
  const Interval quotient = {
      a.lo == Interval::kLowest ? a.lo : floor_div(a.lo, a.lo < 0 ? least : b.hi),
      a.hi == Interval::kHighest ? a.hi : floor_div(a.hi, a.hi < 0 ? b.hi : least)};
  return b.lo == 0 ? hull(quotient, Interval::point(0)) : quotient;
}

Interval floor_mod(Interval a, Interval b) {
  if (b.is_point() && b.lo > 0 && a.is_bounded() &&
      floor_div(a.lo, b.lo) == floor_div(a.hi, b.lo)) {
    return {floor_mod(a.lo, b.lo), floor_mod(a.hi, b.lo)};
  }
  Interval result = hull(narrow(widen(b.lo) + 1, widen(b.hi) - 1), Interval::point(0));
  if (b.lo >= 0 && a.lo >= 0) result.hi = std::max<int64_t>(std::min(result.hi, a.hi), 0);
  return result;
}

Interval combined_bits(Interval a, Interval b) {
  if (a.lo < 0 || b.lo < 0) return {};
  const auto highest = static_cast<uint64_t>(std::max(a.hi, b.hi));
  return {0, static_cast<int64_t>(std::bit_ceil(highest + 1) - 1)};
}

Interval hull(Interval a, Interval b) { return {std::min(a.lo, b.lo), std::max(a.hi, b.hi)}; }

Interval intersection(Interval a, Interval b) {
  return {std::max(a.lo, b.lo), std::min(a.hi, b.hi)};
}

Interval arithmetic_range(BinaryOp op, Interval a, Interval b) {
  switch (op) {
    case BinaryOp::add: return a + b;
    case BinaryOp::sub: return a - b;
    case BinaryOp::mul: return a * b;
    case BinaryOp::floor_div: return floor_div(a, b);
    case BinaryOp::floor_mod: return floor_mod(a, b);
    case BinaryOp::min: return {std::min(a.lo, b.lo), std::min(a.hi, b.hi)};
    case BinaryOp::max: return {std::max(a.lo, b.lo), std::max(a.hi, b.hi)};
    default: return {};
  }
}

}  // namespace tw
