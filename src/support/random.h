// Seeded random numbers. The standard distributions differ between libraries; these do not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>

#include "support/hash.h"

namespace tw {

class Random {
 public:
  explicit Random(uint64_t seed) : state_(mix_bits(seed)) {}

  uint64_t bits() { return mix_bits(state_ += 0x9e3779b97f4a7c15ULL); }
  /// Uniform in [0, 1).
  double real() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  /// Uniform in [0, count), for a positive `count`.
  size_t below(size_t count) { return bits() % count; }
  /// Uniform in [lo, hi].
  int64_t between(int64_t lo, int64_t hi) { return lo + static_cast<int64_t>(below(hi - lo + 1)); }
  bool chance(double probability) { return real() < probability; }

  /// A position, drawn in proportion to `weights`. At least one must be positive.
  size_t weighted(std::span<const double> weights) {
    double left = real() * std::accumulate(weights.begin(), weights.end(), 0.0);
    size_t chosen = 0;
    for (size_t i = 0; i < weights.size() && left >= 0; ++i) {
      if (weights[i] > 0) chosen = i;
      left -= weights[i];
    }
    return chosen;
  }

  template <class List>
  auto pick(const List& items) {
    return items[below(items.size())];
  }

  template <class List>
  void shuffle(List& items) {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

 private:
  uint64_t state_;
};

}  // namespace tw
