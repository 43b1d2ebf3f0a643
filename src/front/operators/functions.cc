#include "front/operators/functions.h"

#include <numbers>

namespace tw::program {
namespace {

/// Past this, 1 is lost beside a square, even in `f64`.
constexpr double kLarge = 1e9;

/// An elementwise formula in the arithmetic type of its first tensor.
template <class... Args>
Value of(Builder& b, std::string_view pattern, Value x, const Args&... args) {
  return b.map(arithmetic_type(b.dtype(x)), pattern, x, args...);
}

/// Completes an odd function from its value at `abs(x)`.
Value signed_like(Builder& b, Value x, Value magnitude) {
  return of(b, "{1} if {0} > 0 else -{1} if {0} < 0 else {0}", x, magnitude);
}

}  // namespace

Value rounded_to(Builder& b, DType type, Value x) {
  if (!is_narrow_float(type) || b.dtype(x) == type) return b.cast(type, x);
  return b.map(type, "{}({})", type, x);
}

Value truncated_quotient(Builder& b, Value x, Value y) {
  const DType type = b.dtype(x);
  if (!is_signed(type)) return b.map(type, is_float(type) ? "{} / {}" : "{} // {}", x, y);
  return b.map(type, "{0} // {1} + 1 if ({0} < 0) != ({1} < 0) and {0} % {1} != 0 else {0} // {1}",
               x, y);
}

Value log_one_plus(Builder& b, Value x) {
  // The last factor undoes the rounding of the sum.
  return of(b, "{0} if {1} == 1 or {0} == inf else log({1}) * ({0} / ({1} - 1))", x,
            of(b, "1 + {}", x));
}

Value exp_minus_one(Builder& b, Value x) {
  return of(b, "{0} if 1 + {0} == 1 else 2 * {1} / (1 - {1}) if abs({0}) < 1 else exp({0}) - 1", x,
            of(b, "tanh(0.5 * {})", x));
}

Value softplus(Builder& b, Value x) {
  return of(b, "relu({}) + {}", x, log_one_plus(b, of(b, "exp(-abs({}))", x)));
}

Value hyperbolic_sine(Builder& b, Value x) {
  return of(b, "tanh({}) * {}", x, hyperbolic_cosine(b, x));
}

Value hyperbolic_cosine(Builder& b, Value x) {
  return of(b, "0.5 * {0} * {0} + 0.5 / ({0} * {0})", of(b, "exp(0.5 * abs({}))", x));
}

Value arc_tangent(Builder& b, Value x) {
  // Halving an angle of at most pi / 4 twice leaves a tangent under 0.2, for the Taylor series.
  Value tangent = of(b, "min(abs({0}), 1 / abs({0}))", x);
  for (int i = 0; i < 2; ++i) tangent = of(b, "{0} / (1 + sqrt(1 + {0} * {0}))", tangent);
  const int terms = b.dtype(x) == DType::f64 ? 12 : 6;
  std::string series = text("{}", 4.0 / (2 * terms - 1));
  for (int i = terms - 1; i > 0; --i)
    series = text("({} - {} * {})", 4.0 / (2 * i - 1), "{1}", series);
  const Value angle = of(b, "{0} * " + series, tangent, of(b, "{0} * {0}", tangent));
  return signed_like(b, x,
                     of(b, "{2} - {1} if abs({0}) > 1 else {1}", x, angle, std::numbers::pi / 2));
}

Value arc_sine(Builder& b, Value x) {
  return arc_tangent(b, of(b, "{0} / sqrt((1 - {0}) * (1 + {0}))", x));
}

Value arc_cosine(Builder& b, Value x) {
  return of(b, "2 * {}", arc_tangent(b, of(b, "sqrt((1 - {0}) / (1 + {0}))", x)));
}

Value area_sine(Builder& b, Value x) {
  const Value near = log_one_plus(b, of(b, "abs({0}) + {0} * {0} / (1 + sqrt(1 + {0} * {0}))", x));
  return signed_like(
      b, x,
      of(b, "log(abs({0})) + {2} if abs({0}) > {3} else {1}", x, near, std::numbers::ln2, kLarge));
}

Value area_cosine(Builder& b, Value x) {
  const Value near = log_one_plus(b, of(b, "{0} - 1 + sqrt({0} - 1) * sqrt({0} + 1)", x));
  return of(b, "log({0}) + {2} if {0} > {3} else {1}", x, near, std::numbers::ln2, kLarge);
}

Value area_tangent(Builder& b, Value x) {
  const Value twice = log_one_plus(b, of(b, "2 * abs({0}) / (1 - abs({0}))", x));
  return signed_like(b, x, of(b, "0.5 * {}", twice));
}

}  // namespace tw::program
