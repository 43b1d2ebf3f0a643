// Shifts and powers of 64-bit integers, defined for every operand as the kernel language has them.
#pragma once

#include <cstdint>

namespace tw {

/// A count outside [0, 64) shifts every bit out.
constexpr int64_t shift_left(int64_t value, int64_t count) {
  if (count < 0 || count >= 64) return 0;
  return static_cast<int64_t>(static_cast<uint64_t>(value) << count);
}

/// Fills with the sign. A count outside [0, 64) shifts every bit out.
constexpr int64_t shift_right(int64_t value, int64_t count) {
  return value >> (count < 0 || count >= 64 ? 63 : count);
}

constexpr int64_t wrapping_power(int64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (auto square = static_cast<uint64_t>(base); exponent != 0; exponent >>= 1, square *= square) {
    if ((exponent & 1) != 0) result *= square;
  }
  return static_cast<int64_t>(result);
}

}  // namespace tw
