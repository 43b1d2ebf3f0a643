// Integer arithmetic with the rounding that the kernel language uses.
#pragma once

#include <cstdint>

namespace tw {

/// Rounds toward minus infinity. Division by zero gives 0, and the one overflow wraps.
constexpr int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(0 - static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// Takes the sign of `b`; by zero it gives 0.
constexpr int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

/// For a positive `b`.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return floor_div(a, b) + (a % b != 0 ? 1 : 0); }

/// The least multiple of a positive `step` that is not under `a`.
constexpr int64_t round_up(int64_t a, int64_t step) { return ceil_div(a, step) * step; }

}  // namespace tw
