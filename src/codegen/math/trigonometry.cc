#include <array>
#include <cstdint>
#include <numbers>

#include "codegen/math/functions.h"
#include "codegen/math/pieces.h"

// Some constants here are near pi, and must not be that.
// NOLINTBEGIN(modernize-use-std-numbers)
namespace tw::cpu::math {
namespace {

/// Up to here, taking off a multiple of pi is accurate. Beyond, the C library takes over.
constexpr double kLargestReduced = 0x1p20;

// clang-format off
/// sin(r) / r as a function of r^2, for r in [-pi / 2, pi / 2].
constexpr std::array kSinF32 = {
    1.0, -0.1666666662588342, 0.0083333310969962698, -0.00019840866648927993,
    2.7525302284534564e-06, -2.3887428900625266e-08};
/// (sin(r) - r) / r^3 and (cos(r) - 1 + r^2 / 2) / r^4 as functions of r^2, for r in
/// [-pi / 4, pi / 4].
constexpr std::array kSinF64 = {
    -0.16666666666666632, 0.008333333333322474, -0.00019841269829836723, 2.7557313697459822e-06,
    -2.505075846751393e-08, 1.5896792794344433e-10};
constexpr std::array kCosF64 = {
    0.0416666666666666, -0.0013888888888874463, 2.4801587289659797e-05, -2.755731439645845e-07,
    2.0875728519739674e-09, -1.135988827743155e-11};
/// (atan(t) - t) / t^3 as a function of t^2, for t in [0, 1].
constexpr std::array kAtanF32 = {
    -0.333331674, 0.199941456, -0.142142683, 0.106791526, -0.075810045, 0.0435583517, -0.0165840331,
    0.00297527574};
constexpr std::array kAtanF64 = {
    -0.33333333333333093, 0.1999999999995545, -0.1428571428280459, 0.11111111013742453,
    -0.09090907120839627, 0.07692281201400938, -0.06666415069200701, 0.05880592646402082,
    -0.05253804387244181, 0.047232840483248495, -0.04221679783338191, 0.03669248786024528,
    -0.029983528359030433, 0.022082192078979827, -0.013991810468256613, 0.007260856214621873,
    -0.002917935490281279, 0.0008429495880083113, -0.00015467357555818095, 1.3476218065609443e-05};
// clang-format on

enum class Wave : uint8_t { sine, cosine };

/// Negates an `f64` where the lowest bit of `bits` is set.
SsaValue negated_if_odd(SsaValue x, SsaValue bits) {
  return reinterpret(DType::f64, reinterpret(DType::u64, x) ^ (bits << 63));
}

/// Works in `f64`. For a whole n, sin(x) = (-1)^n sin(x - n pi), and
/// cos(x) = (-1)^n sin(x - (n - 1/2) pi).
SsaValue wave_f32(Wave wave, SsaValue x) {
  constexpr double kPiHigh = 0x1.921fb544p1;
  constexpr double kPiLow = 0x1.0b4611a626331p-33;
  const SsaValue wide = convert(DType::f64, x);
  const double shift = format_of(wide).rounding_shift;
  const SsaValue turns = wide * std::numbers::inv_pi;
  const SsaValue shifted = (wave == Wave::cosine ? turns + 0.5 : turns) + shift;
  const SsaValue n = wave == Wave::cosine ? shifted - shift - 0.5 : shifted - shift;
  const SsaValue r = mul_add(n, -kPiLow, mul_add(n, -kPiHigh, wide));
  return convert(DType::f32,
                 negated_if_odd(r * polynomial(r * r, kSinF32), reinterpret(DType::u64, shifted)));
}

/// Takes off a whole number of quarter turns, which says whether the sine or the cosine of the rest
/// is wanted.
SsaValue wave_f64(Wave wave, SsaValue x) {
  // The parts of pi / 2. All but the last have 31 bits, so that their products are exact.
  constexpr std::array kQuarterTurn = {0x1.921fb544p0, 0x1.0b4611a4p-34, 0x1.13198a2cp-65,
                                       0x1.01b839a25204ap-96};
  const double shift = format_of(x).rounding_shift;
  const SsaValue shifted = mul_add(x, 2 * std::numbers::inv_pi, x.like(shift));
  const SsaValue n = shifted - shift;
  const Pair rough = ordered_sum(mul_add(n, -kQuarterTurn[0], x), n * -kQuarterTurn[1]);
  const auto [r, lost] = ordered_sum(rough.high, n * -kQuarterTurn[2]);
  const SsaValue low = mul_add(n, -kQuarterTurn[3], rough.low + lost);

  const SsaValue z = r * r;
  const SsaValue sine =
      r + mul_add(polynomial(z, kSinF64), z * r, low * mul_add(z, z.like(-0.5), 1));
  const Pair parabola = ordered_sum(z.like(1), z * -0.5);
  const SsaValue cosine =
      parabola.high + mul_add(polynomial(z, kCosF64), z * z, mul_add(-r, low, parabola.low));
  const SsaValue quarters = reinterpret(DType::u64, shifted) + (wave == Wave::cosine ? 1 : 0);
  const SsaValue result = negated_if_odd(blend((quarters & 1) == 0, sine, cosine), quarters >> 1);
  return wave == Wave::cosine ? result : blend(x == 0, x, result);
}

SsaValue wave_of(Wave wave, SsaValue x) {
  const SsaValue near = is_single(x) ? wave_f32(wave, x) : wave_f64(wave, x);
  return or_library(near, magnitude(x) > kLargestReduced, wave == Wave::sine ? "sin" : "cos", {x});
}

}  // namespace

SsaValue sin(SsaValue x) { return wave_of(Wave::sine, x); }

SsaValue cos(SsaValue x) { return wave_of(Wave::cosine, x); }

/// The angle to the nearest half of an axis, added to that of the axis or taken from it.
SsaValue atan2(SsaValue y, SsaValue x) {
  const SsaValue is_steep = magnitude(y) > magnitude(x);
  const SsaValue small = blend(is_steep, magnitude(x), magnitude(y));
  const SsaValue large = blend(is_steep, magnitude(y), magnitude(x));
  // Two zeros, or two infinities, have no quotient.
  const SsaValue t = blend(small == large, blend(large == 0, large, x.like(1)), small / large);
  const SsaValue z = t * t;
  const SsaValue angle = mul_add(polynomial(z, kAtanF32, kAtanF64) * z, t, t);

  const SsaValue is_left = has_sign_bit(x);
  const SsaValue half_turns = blend(is_steep, x.like(0.5), blend(is_left, x.like(1), x.like(0)));
  const double pi_low =
      is_single(x) ? std::numbers::pi - std::numbers::pi_v<float> : 0x1.1a62633145c07p-53;
  const SsaValue rest = mul_add(half_turns, pi_low, blend(is_steep ^ is_left, -angle, angle));
  return with_sign_of(y, mul_add(half_turns, std::numbers::pi, rest));
}

}  // namespace tw::cpu::math
// NOLINTEND(modernize-use-std-numbers)
