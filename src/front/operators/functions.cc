#include "front/operators/functions.h"

#include <numbers>

namespace tw::ops {
namespace {

/// Past this, 1 is lost beside a square, even in `f64`.
constexpr double kLarge = 1e9;

/// An elementwise formula in the arithmetic type of its first tensor.
template <class... Args>
Buffer of(Builder& b, std::string_view pattern, const Buffer& x, const Args&... args) {
  return b.map(arithmetic_type(x->dtype), pattern, x, args...);
}

/// Completes an odd function from its value at `abs(x)`.
Buffer signed_like(Builder& b, const Buffer& x, const Buffer& magnitude) {
  return of(b, "{1} if {0} > 0 else -{1} if {0} < 0 else {0}", x, magnitude);
}

}  // namespace

Buffer rounded_to(Builder& b, DType type, const Buffer& x) {
  if (!is_narrow_float(type) || x->dtype == type) return b.cast(type, x);
  return b.map(type, "{}({})", type, x);
}

Buffer truncated_quotient(Builder& b, const Buffer& x, const Buffer& y) {
  const DType type = x->dtype;
  if (!is_signed(type)) return b.map(type, is_float(type) ? "{} / {}" : "{} // {}", x, y);
  return b.map(type, "{0} // {1} + 1 if ({0} < 0) != ({1} < 0) and {0} % {1} != 0 else {0} // {1}",
               x, y);
}

Buffer log_one_plus(Builder& b, const Buffer& x) {
  // The last factor undoes the rounding of the sum.
  return of(b, "{0} if {1} == 1 or {0} == inf else log({1}) * ({0} / ({1} - 1))", x,
            of(b, "1 + {}", x));
}

Buffer exp_minus_one(Builder& b, const Buffer& x) {
  return of(b, "{0} if 1 + {0} == 1 else 2 * {1} / (1 - {1}) if abs({0}) < 1 else exp({0}) - 1", x,
            of(b, "tanh(0.5 * {})", x));
}

Buffer softplus(Builder& b, const Buffer& x) {
  return of(b, "relu({}) + {}", x, log_one_plus(b, of(b, "exp(-abs({}))", x)));
}

Buffer hyperbolic_sine(Builder& b, const Buffer& x) {
  return of(b, "tanh({}) * {}", x, hyperbolic_cosine(b, x));
}

Buffer hyperbolic_cosine(Builder& b, const Buffer& x) {
  return of(b, "0.5 * {0} * {0} + 0.5 / ({0} * {0})", of(b, "exp(0.5 * abs({}))", x));
}

Buffer arc_tangent(Builder& b, const Buffer& x) {
  // Halving an angle of at most pi / 4 twice leaves a tangent under 0.2, for the Taylor series.
  Buffer tangent = of(b, "min(abs({0}), 1 / abs({0}))", x);
  for (int i = 0; i < 2; ++i) tangent = of(b, "{0} / (1 + sqrt(1 + {0} * {0}))", tangent);
  const int terms = x->dtype == DType::f64 ? 12 : 6;
  std::string series = text("{}", 4.0 / (2 * terms - 1));
  for (int i = terms - 1; i > 0; --i)
    series = text("({} - {} * {})", 4.0 / (2 * i - 1), "{1}", series);
  const Buffer angle = of(b, "{0} * " + series, tangent, of(b, "{0} * {0}", tangent));
  return signed_like(b, x,
                     of(b, "{2} - {1} if abs({0}) > 1 else {1}", x, angle, std::numbers::pi / 2));
}

Buffer arc_sine(Builder& b, const Buffer& x) {
  return arc_tangent(b, of(b, "{0} / sqrt((1 - {0}) * (1 + {0}))", x));
}

Buffer arc_cosine(Builder& b, const Buffer& x) {
  return of(b, "2 * {}", arc_tangent(b, of(b, "sqrt((1 - {0}) / (1 + {0}))", x)));
}

Buffer area_sine(Builder& b, const Buffer& x) {
  const Buffer near = log_one_plus(b, of(b, "abs({0}) + {0} * {0} / (1 + sqrt(1 + {0} * {0}))", x));
  return signed_like(
      b, x,
      of(b, "log(abs({0})) + {2} if abs({0}) > {3} else {1}", x, near, std::numbers::ln2, kLarge));
}

Buffer area_cosine(Builder& b, const Buffer& x) {
  const Buffer near = log_one_plus(b, of(b, "{0} - 1 + sqrt({0} - 1) * sqrt({0} + 1)", x));
  return of(b, "log({0}) + {2} if {0} > {3} else {1}", x, near, std::numbers::ln2, kLarge);
}

Buffer area_tangent(Builder& b, const Buffer& x) {
  const Buffer twice = log_one_plus(b, of(b, "2 * abs({0}) / (1 - abs({0}))", x));
  return signed_like(b, x, of(b, "0.5 * {}", twice));
}

}  // namespace tw::ops
