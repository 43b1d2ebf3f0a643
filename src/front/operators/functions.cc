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

Buffer truncated_remainder(Builder& b, const Buffer& x, const Buffer& y) {
  std::string_view pattern = "{0} % {1}";
  if (is_float(x->dtype)) {
    pattern =
        "-(abs({0}) % abs({1})) if {0} < 0 else {0} if {0} == 0 and abs({1}) > 0 else abs({0}) % "
        "abs({1})";
  } else if (is_signed(x->dtype)) {
    pattern = "{0} % {1} - {1} if ({0} < 0) != ({1} < 0) and {0} % {1} != 0 else {0} % {1}";
  }
  return b.map(x->dtype, pattern, x, y);
}

// A product of squares, one for each bit of the exponent.
Buffer integer_power(Builder& b, const Buffer& base, const Buffer& exponent) {
  const DType type = base->dtype;
  // From 62 on, all that does not overflow is a power of 0, 1 or -1. So too for a negative
  // exponent.
  const Buffer bits =
      b.map(DType::i64, "i64({0}) if 0 <= i64({0}) < 64 else 62 + i64({0}) % 2", exponent);
  std::string product = "{2}(1)";
  for (int bit = 1; bit < 64; bit *= 2) {
    product += text(" * ({0} ** {2} if {1} & {2} != 0 else 1)", "{0}", "{1}", bit);
  }
  return b.map(type, "0 if {3} < 0 and abs({0}) != 1 else " + product, base, bits, type, exponent);
}

Buffer gelu_by_tanh(Builder& b, DType type, const Buffer& x) {
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
  const double factor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return b.map(type, "{0} * sigmoid({1} * ({0} + 0.044715 * {0} ** 3))", x, factor);
}

Buffer softplus(Builder& b, const Buffer& x) {
  return of(b, "relu({0}) + log1p(exp(-abs({0})))", x);
}

Buffer hyperbolic_sine(Builder& b, const Buffer& x) {
  return of(b, "tanh({}) * {}", x, hyperbolic_cosine(b, x));
}

Buffer hyperbolic_cosine(Builder& b, const Buffer& x) {
  return of(b, "0.5 * {0} * {0} + 0.5 / ({0} * {0})", of(b, "exp(0.5 * abs({}))", x));
}

Buffer arc_sine(Builder& b, const Buffer& x) {
  return of(b, "atan2({0}, sqrt((1 - {0}) * (1 + {0})))", x);
}

Buffer arc_cosine(Builder& b, const Buffer& x) {
  return of(b, "atan2(sqrt((1 - {0}) * (1 + {0})), {0})", x);
}

Buffer area_sine(Builder& b, const Buffer& x) {
  const Buffer near = of(b, "log1p(abs({0}) + {0} * {0} / (1 + sqrt(1 + {0} * {0})))", x);
  return signed_like(
      b, x,
      of(b, "log(abs({0})) + {2} if abs({0}) > {3} else {1}", x, near, std::numbers::ln2, kLarge));
}

Buffer area_cosine(Builder& b, const Buffer& x) {
  const Buffer near = of(b, "log1p({0} - 1 + sqrt({0} - 1) * sqrt({0} + 1))", x);
  return of(b, "log({0}) + {2} if {0} > {3} else {1}", x, near, std::numbers::ln2, kLarge);
}

Buffer area_tangent(Builder& b, const Buffer& x) {
  const Buffer twice = of(b, "log1p(2 * abs({0}) / (1 - abs({0})))", x);
  return signed_like(b, x, of(b, "0.5 * {}", twice));
}

}  // namespace tw::ops
