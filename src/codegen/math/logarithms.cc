// All of these take x as 2^n (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)). In `f64`, log(1 + f) is
// then 2 atanh(s) for s = f / (2 + f), whose series is short.
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "codegen/math/functions.h"
#include "codegen/math/pieces.h"

namespace tw::cpu::math {
namespace {

// clang-format off
/// (log(1 + f) - f) / f^2.
constexpr std::array kLogF32 = {
    -0.499999911, 0.333339483, -0.250017852, 0.199621573, -0.165700302, 0.149167627,
    -0.143098682, 0.0874053761};
/// (2 atanh(s) - 2 s) / s^3 as a function of s^2, to 37 and 53 bits.
constexpr std::array kAtanhShort = {
    0.6666666565432346, 0.40000334009704164, 0.28537353040306546, 0.2358170613334329};
constexpr std::array kAtanhF64 = {
    0.6666666666666733, 0.39999999999421126, 0.28571428741458216, 0.22222198630824153,
    0.1818356287105103, 0.1531405521324039, 0.14796182125495352};
/// (2 atanh(s) - 2 s - 2 s^3 / 3) / s^5 as a function of s^2, to 70 bits.
constexpr std::array kAtanhLong = {
    0.3999999999999998, 0.28571428571443863, 0.22222222217780807, 0.1818181884539575,
    0.1538455831715544, 0.1333626925443004, 0.11675676514918695, 0.11982673651659756};
// clang-format on

/// 2^n (1 + f)
struct Parts {
  SsaValue n;
  SsaValue f;
};

Parts parts_of_normal(SsaValue x) {
  if (is_single(x)) {
    constexpr auto kSqrtHalf = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
    const SsaValue bits = reinterpret(DType::i32, x) - kSqrtHalf;
    return {convert(DType::f32, bits >> 23),
            reinterpret(DType::f32, (bits & 0x7fffff) + kSqrtHalf) - 1};
  }
  // Few processors shift 64-bit lanes by their sign, or convert them, so n stays biased and is
  // placed in the low bits of 2^52.
  const SsaValue bits = reinterpret(DType::u64, x);
  const auto bits_for = [&](double value) { return bits.like_bits(std::bit_cast<int64_t>(value)); };
  const SsaValue least = bits_for(std::numbers::sqrt2 / 2);
  const SsaValue moved = bits + (bits_for(1) - least);
  return {reinterpret(DType::f64, (moved >> 52) | bits_for(0x1p52)) - (0x1p52 + 1023),
          reinterpret(DType::f64, (moved & (0x1p52 - 1)) + least) - 1};
}

/// Of a positive, finite number.
Parts parts_of(SsaValue x) {
  const Format format = format_of(x);
  const SsaValue subnormal = x < std::ldexp(1, 1 - format.bias);
  const auto [n, f] =
      parts_of_normal(x * blend(subnormal, x.like(std::ldexp(1, format.fraction_bits)), x.like(1)));
  return {n - blend(subnormal, x.like(format.fraction_bits), x.like(0)), f};
}

/// Adds `correction`, which is very small, if it is defined.
SsaValue log_of(Parts x, SsaValue correction = {}) {
  const auto [n, f] = x;
  const Format format = format_of(f);
  const auto plus_small_terms = [&](SsaValue a) { return mul_add(n, format.ln2_low, a); };
  if (is_single(f) && !correction.defined())
    return mul_add(n, format.ln2_high, mul_add(polynomial(f, kLogF32) * f, f, plus_small_terms(f)));
  const SsaValue small = correction.defined() ? plus_small_terms(correction) : n * format.ln2_low;
  if (is_single(f))
    return mul_add(n, format.ln2_high, f + mul_add(polynomial(f, kLogF32) * f, f, small));
  // 2 s is f - s f, which keeps the rounding of s out of the first term.
  const SsaValue s = f / (f + 2);
  const SsaValue z = s * s;
  return mul_add(n, format.ln2_high,
                 f + mul_add(s, mul_add(polynomial(z, kAtanhF64), z, -f), small));
}

/// The logarithm of `x`, given what it is if `x` is positive and finite.
SsaValue with_special_logs(SsaValue x, SsaValue usual) {
  const SsaValue finite = blend(x == 0, x.like(-kInfinity), usual);
  return blend(x < 0, x.like(kNan), blend(x < kInfinity, finite, x));
}

/// Of an `f32` in an `f64`, to 37 bits.
SsaValue short_log(SsaValue x) {
  const auto [n, f] = parts_of_normal(x);
  const SsaValue s = f / (f + 2);
  const SsaValue z = s * s;
  return mul_add(n, std::numbers::ln2, s * mul_add(polynomial(z, kAtanhShort), z, 2));
}

/// Of an `f64`, to 64 bits: a power multiplies its error by up to 745.
Pair long_log(SsaValue x) {
  constexpr double kTwoThirds = 2.0 / 3;
  constexpr double kTwoThirdsLow = 0x1.5555555555555p-55;
  const Format format = format_of(x);
  const auto [n, f] = parts_of(x);
  const Pair divisor = ordered_sum(f.like(2), f);
  const SsaValue inverse = f.like(1) / divisor.high;
  const SsaValue s = f * inverse;
  const Pair back = exact_product(s, divisor.high);
  const SsaValue s_low = mul_add(-s, divisor.low, f - back.high - back.low) * inverse;

  const Pair z = exact_product(s, s);
  const Pair cube = exact_product(z.high, s);
  const Pair second = exact_product(cube.high, s.like(kTwoThirds));
  const Pair first_sum = ordered_sum(n * format.ln2_high, s + s);
  const Pair sum = ordered_sum(first_sum.high, second.high);

  SsaValue low = mul_add(n, format.ln2_low, first_sum.low + sum.low + second.low);
  low = mul_add(mul_add(z.low, s, cube.low), kTwoThirds, mul_add(cube.high, kTwoThirdsLow, low));
  // The slope of 2 atanh(s) is 2 / (1 - z).
  low = mul_add(s_low + s_low, mul_add(z.high + 1, z.high, 1), low);
  return ordered_sum(sum.high, mul_add(cube.high * z.high, polynomial(z.high, kAtanhLong), low));
}

/// e^(y log a), for an `a` that is not negative.
SsaValue positive_power(SsaValue a, SsaValue y) {
  // Any larger exponent gives 0, 1 or infinity all the same.
  y = at_most(at_least(y, -0x1p70), 0x1p70);
  if (is_single(a)) {
    const SsaValue wide = convert(DType::f64, a);
    const SsaValue logarithm = blend(wide < kInfinity, short_log(wide), wide);
    return exp_to_single(blend(wide == 0, wide.like(-kInfinity), logarithm) *
                         convert(DType::f64, y));
  }
  const Pair logarithm = long_log(a);
  const SsaValue high = blend(a == 0, a.like(-kInfinity), blend(a < kInfinity, logarithm.high, a));
  const Pair product = exact_product(high, y);
  const SsaValue low = mul_add(logarithm.low, y, product.low);
  const SsaValue power =
      exp(Pair{product.high, blend(magnitude(product.high) < 1000, low, low.like(0))});
  // A subnormal result would be rounded twice.
  return or_library(power, (product.high < -708) & (product.high > -746), "pow", {a, y});
}

}  // namespace

SsaValue log(SsaValue x) { return with_special_logs(x, log_of(parts_of(x))); }

/// The logarithm of the rounded sum, plus its slope times what the rounding lost.
SsaValue log1p(SsaValue x) {
  const SsaValue sum = x + 1;
  return with_sign_of(x,
                      with_special_logs(sum, log_of(parts_of_normal(sum), (x - (sum - 1)) / sum)));
}

SsaValue pow(SsaValue x, SsaValue y) {
  const SsaValue size = positive_power(magnitude(x), y);
  const SsaValue is_whole = intrinsic("floor", {y}) == y;
  const SsaValue is_odd = is_whole & (intrinsic("floor", {y * 0.5}) != y * 0.5);
  const SsaValue is_complex = ~is_whole & (x < 0) & (x > -kInfinity);
  const SsaValue result =
      blend(is_complex, x.like(kNan), blend(is_odd, with_sign_of(x, size), size));
  return blend((y == 0) | (x == 1), x.like(1), result);
}

}  // namespace tw::cpu::math
