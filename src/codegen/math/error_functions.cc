#include <array>
#include <numbers>

#include "codegen/math/functions.h"
#include "codegen/math/pieces.h"

// A coefficient here is near ln 2, and must not be that.
// NOLINTBEGIN(modernize-use-std-numbers)
namespace tw::cpu::math {
namespace {

// clang-format off
/// -log(erfc(a)) / a - 1 on [0, 4] and on [0, 6].
constexpr std::array kErfF32 = {
    0.128379211, 0.636616349, 0.102815688, -0.0193260293, 0.000212623549, 0.00124616781,
    -0.000378815865, 4.03797276e-05};
constexpr std::array kErfF64 = {
    0.1283791670955125, 0.6366197723676105, 0.10277260330009799, -0.01912844696366055,
    -0.00020919522498805192, 0.0016962104997972499, -0.0005901466963850713, 2.5954884324946573e-05,
    6.42906698654789e-05, -2.9324556542711062e-05, 2.7970747448625783e-06, 3.563559962849283e-06,
    -2.4289730568154188e-06, 8.532361354175171e-07, -1.7387252800170295e-07, 8.290226676038399e-09,
    7.805822063883384e-09, -3.158342187224137e-09, 6.819761169849779e-10, -9.559076856918755e-11,
    8.730219888665476e-12, -4.759604921578839e-13, 1.1811352059845432e-14};
/// ((1 + 2 a) e^(a^2) erfc(a) - 1) / t as a function of t - 1/2, where t is a / (a + 2) for a in
/// [0, 10], and a / (a + 3) for a in [0, 27.5].
constexpr std::array kErfcF32 = {
    0.553956807, -1.47896945, 1.62968838, -0.634491682, -0.465589285, 0.415333331, 0.274676353,
    -0.212602302, -0.206693023};
constexpr std::array kErfcF64 = {
    0.5060161165394593, -1.5545166575772429, 2.728534960326863, -3.3827473814097875,
    2.9487375335337673, -1.5257613170179163, 0.008896724061276106, 0.6297308542930101,
    -0.29245222616579436, -0.21364369385337825, 0.2119196172583976, 0.0885652188574654,
    -0.13657612889890702, -0.05613540701450799, 0.08822035513946702, 0.05070407766036909,
    -0.05418024902244494, -0.05036275397450072, 0.02536981008562431, 0.043341088603228585,
    -0.0008901527217044054, -0.022486611921713112, -0.008792255842991648};
/// log2(erfc(a / sqrt(2))) / a on [0, 13].
constexpr std::array kGeluF32 = {
    -1.15111351, -0.459123969, -0.0527658127, 0.00744485715, -0.00040394871, -9.3784518e-05,
    2.6467962e-05, -3.18988464e-06, 2.14166775e-07, -7.7559692e-09, 1.18252741e-10};
/// (2^f - 1) / f on [-1/2, 1/2].
constexpr std::array kExp2F32 = {
    0.693147004, 0.240222469, 0.0555071123, 0.00967129413, 0.0013269406};
// clang-format on

/// erfc(a) for an `a` that is not negative, where `steep` is e^(-a^2), or the same multiple of
/// both. That exponent must be exact, since its error grows with it.
SsaValue upper_tail(SsaValue a, SsaValue steep) {
  const SsaValue t = a / (a + (is_single(a) ? 2 : 3));
  return mul_add(polynomial(t - 0.5, kErfcF32, kErfcF64) * t, steep, steep) /
         mul_add(a, a.like(2), 1);
}

/// At the clamp, the power of two is exactly 0.
SsaValue gelu_f32(SsaValue x) {
  const double shift = exponent_shift(x);
  const SsaValue a = at_most(magnitude(x), 13);
  const SsaValue exponent = mul_add(polynomial(a, kGeluF32), a, -1);
  const SsaValue shifted = exponent + shift;
  const SsaValue f = exponent - (shifted - shift);
  const SsaValue fraction = mul_add(polynomial(f, kExp2F32), f, 1);
  return mul_add(-(a * power_of_two(shifted)), fraction, at_least(x, 0));
}

}  // namespace

/// 1 - e^log(erfc(a)), which one polynomial serves from 0 until the result is 1.
SsaValue erf(SsaValue x) {
  const SsaValue minus_a = -at_most(magnitude(x), is_single(x) ? 4 : 6);
  return with_sign_of(
      x, moderate_expm1(mul_add(polynomial(-minus_a, kErfF32, kErfF64), minus_a, minus_a)));
}

SsaValue erfc(SsaValue x) {
  const SsaValue a = at_most(magnitude(x), is_single(x) ? 12 : 28);
  const SsaValue tail = upper_tail(a, exp(exact_product(a, -a)));
  return blend(x < 0, x.like(2) - tail, tail);
}

/// max(x, 0) - |x| Phi(-|x|), which does not cancel for a negative x as 1 + erf would.
SsaValue gelu(SsaValue x) {
  if (is_single(x)) return gelu_f32(x);
  const SsaValue a = at_most(magnitude(x), 40);
  const SsaValue minus_half = a * -0.5;
  const SsaValue steep = minus_half * exp(exact_product(a, minus_half));
  return at_least(x, 0) + upper_tail(a * (std::numbers::sqrt2 / 2), steep);
}

}  // namespace tw::cpu::math
// NOLINTEND(modernize-use-std-numbers)
