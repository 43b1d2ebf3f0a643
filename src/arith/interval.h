// Ranges of integers with constant ends.
#pragma once

#include <cstdint>
#include <limits>

#include "ir/expr.h"

namespace tw {

/// The integers in [lo, hi]. An end at the limit of `int64_t` means no bound on that side, and
/// arithmetic that would overflow gives no bound.
struct Interval {
  static constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  static constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

  int64_t lo = kLowest;
  int64_t hi = kHighest;

  static Interval point(int64_t value) { return {value, value}; }
  bool is_point() const { return lo == hi && is_bounded(); }
  bool is_bounded() const { return lo != kLowest && hi != kHighest; }
  bool operator==(const Interval&) const = default;
};

Interval operator+(Interval a, Interval b);
Interval operator-(Interval a, Interval b);
Interval operator*(Interval a, Interval b);
Interval floor_div(Interval a, Interval b);
Interval floor_mod(Interval a, Interval b);
/// Of `|` and `^`, which set no bit above the highest that either operand may have.
Interval combined_bits(Interval a, Interval b);
Interval hull(Interval a, Interval b);
Interval intersection(Interval a, Interval b);
/// The values of an arithmetic operator on integers that do not wrap. Unbounded for any other.
Interval arithmetic_range(BinaryOp op, Interval a, Interval b);

}  // namespace tw
