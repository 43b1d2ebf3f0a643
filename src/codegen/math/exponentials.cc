// All of these take x as n ln 2 + r, for a whole n and a small r.
#include <array>
#include <cmath>
#include <numbers>
#include <span>

#include "codegen/math/functions.h"
#include "codegen/math/pieces.h"

namespace tw::cpu::math {
namespace {

// clang-format off
/// (e^r - 1) / r on [-ln 2 / 2, ln 2].
constexpr std::array kExpF32 = {
    0.999999881, 0.500002265, 0.166671976, 0.0416201204, 0.00831904635, 0.00163113035};
/// (e^r - 1 - r) / r^2 on [-ln 2 / 2, ln 2 / 2], to 24, 34 and 53 bits.
constexpr std::array kExpm1F32 = {
    0.49999997, 0.166665465, 0.0416674353, 0.00836625788, 0.00138706458};
constexpr std::array kExpm1Short = {
    0.5000000074350802, 0.16666666854886236, 0.04166627805120042, 0.008333265541695561,
    0.001394564436608745, 0.0001991780521955646};
constexpr std::array kExpm1F64 = {
    0.5, 0.16666666666666677, 0.04166666666666669, 0.008333333333322243, 0.0013888888888870697,
    0.00019841269884762012, 2.480158735367517e-05, 2.755724543126037e-06, 2.7557248149157157e-07,
    2.5108655439005023e-08, 2.092290134967634e-09};
// clang-format on

/// x / ln 2 + shift
SsaValue shifted_exponent(SsaValue x, SsaValue shift) {
  return mul_add(x, std::numbers::log2e, shift);
}

/// x - n ln 2
SsaValue reduced(SsaValue x, SsaValue n) {
  return mul_add(n, -format_of(x).ln2_low, mul_add(n, -format_of(x).ln2_high, x));
}

/// e^r - 1
SsaValue reduced_expm1(SsaValue r) {
  return mul_add(polynomial(r, kExpm1F32, kExpm1F64) * r, r, r);
}

/// A little past where e^x overflows.
double overflow_of(SsaValue x) { return (format_of(x).bias + 1.25) * std::numbers::ln2; }

/// 2^n as two factors, since it may be subnormal or just too large. At the lower clamp the first is
/// exactly 0, so that a very negative argument meets no subnormal number, which can be slow.
struct Scale {
  static constexpr int kHeadroom = 64;

  explicit Scale(SsaValue argument)
      : x(at_most(at_least(argument, -(format_of(argument).bias + kHeadroom) * std::numbers::ln2),
                  overflow_of(argument))) {
    const SsaValue shift =
        blend(x < 0, x.like(exponent_shift(x) + kHeadroom), x.like(exponent_shift(x) - 1));
    const SsaValue shifted = shifted_exponent(x, shift);
    n = shifted - shift;
    first = power_of_two(shifted);
    second = blend(x < 0, x.like(std::ldexp(1, -kHeadroom)), x.like(2));
  }

  SsaValue times(SsaValue fraction) const { return fraction * first * second; }

  SsaValue x;
  SsaValue n;
  SsaValue first;
  SsaValue second;
};

/// Below, the clamp makes 2^n exactly 0, so no subnormal number arises from a very negative
/// argument. Above, n stops at 127 and e^r grows until it overflows.
SsaValue exp_f32(SsaValue x) {
  x = at_least(x, -88);
  const double shift = exponent_shift(x);
  const SsaValue shifted = at_most(shifted_exponent(x, x.like(shift)), shift + 127);
  const SsaValue r = reduced(x, shifted - shift);
  return mul_add(polynomial(r, kExpF32), r, 1) * power_of_two(shifted);
}

}  // namespace

SsaValue exp(SsaValue x) {
  if (is_single(x)) return exp_f32(x);
  const Scale scale(x);
  return scale.times(reduced_expm1(reduced(scale.x, scale.n)) + 1);
}

SsaValue exp(Pair x) {
  const Format format = format_of(x.high);
  const Scale scale(x.high);
  const Pair r = ordered_sum(mul_add(scale.n, -format.ln2_high, scale.x),
                             mul_add(scale.n, -format.ln2_low, x.low));
  const Pair linear = ordered_sum(r.high.like(1), r.high);
  const Pair square = exact_product(r.high, r.high);
  const Pair sum = ordered_sum(linear.high, square.high * 0.5);
  const SsaValue low = mul_add(r.low, sum.high, mul_add(square.low, 0.5, linear.low + sum.low));
  const SsaValue cubic =
      polynomial(r.high, std::span(kExpm1F32).subspan(1), std::span(kExpm1F64).subspan(1));
  return scale.times(sum.high + mul_add(cubic, square.high * r.high, low));
}

SsaValue exp_to_single(SsaValue x) {
  x = at_most(at_least(x, -128), 128);
  const SsaValue shifted = shifted_exponent(x, x.like(exponent_shift(x)));
  const SsaValue r = mul_add(shifted - exponent_shift(x), -std::numbers::ln2, x);
  const SsaValue fraction = mul_add(mul_add(polynomial(r, kExpm1Short), r, 1), r, 1);
  return convert(DType::f32, fraction * power_of_two(shifted));
}

SsaValue moderate_expm1(SsaValue x) {
  const SsaValue shifted = shifted_exponent(x, x.like(exponent_shift(x)));
  const SsaValue r = reduced(x, shifted - exponent_shift(x));
  const SsaValue scale = power_of_two(shifted);
  return mul_add(reduced_expm1(r), scale, scale - 1);
}

/// Where 2^n could overflow, it takes half of it and doubles the result.
SsaValue expm1(SsaValue x) {
  const SsaValue bounded = at_most(at_least(x, -64), overflow_of(x));
  const SsaValue is_large = x > 64;
  const SsaValue shift = blend(is_large, x.like(exponent_shift(x) - 1), x.like(exponent_shift(x)));
  const SsaValue shifted = shifted_exponent(bounded, shift);
  const SsaValue scale = power_of_two(shifted);
  const SsaValue result =
      mul_add(reduced_expm1(reduced(bounded, shifted - shift)), scale, scale - 1);
  return with_sign_of(x, blend(is_large, result + result, result));
}

SsaValue tanh(SsaValue x) {
  const SsaValue a = at_most(magnitude(x), is_single(x) ? 10 : 20);
  const SsaValue e = moderate_expm1(a + a);
  return with_sign_of(x, e / (e + 2));
}

SsaValue sigmoid(SsaValue x) { return x.like(1) / (exp(-x) + 1); }

}  // namespace tw::cpu::math
