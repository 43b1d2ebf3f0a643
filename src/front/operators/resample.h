// Reading an axis at evenly spaced coordinates.
#pragma once

#include "front/operators/builder.h"

namespace tw::ops {

/// Element `i` of the result lies at `(i * slope + offset) / denominator` along the input's axis.
/// Whole numbers keep every tie exact, and make a doubling a plain `i // 2`.
struct Sampling {
  size_t axis;
  Expr count;
  Expr slope;
  Expr offset;
  Expr denominator;  ///< Positive.

  Expr numerator(const Expr& i) const { return i * slope + offset; }
};

enum class Rounding : uint8_t { down, up, half_down, half_up };

/// A coordinate outside the axis takes the element at its end.
Buffer sample_nearest(Builder& b, const Buffer& x, const Sampling& sampling, Rounding rounding);

struct Filter {
  /// The parameter of Keys' cubic kernel. Without it, the kernel is linear.
  std::optional<double> cubic;
  /// How far the kernel is stretched, to take out what would alias.
  double width = 1;
  /// Whether taps outside the axis have no weight, instead of repeating its end.
  bool excludes_outside = false;

  int radius() const { return cubic ? 2 : 1; }
  /// The weight of a tap, as a pattern over its distance.
  std::string weight() const;
};

/// The result is of a float type that is not narrow.
Buffer interpolate(Builder& b, const Buffer& x, const Sampling& sampling, const Filter& filter);

}  // namespace tw::ops
