#include <array>
#include <bit>
#include <limits>
#include <numbers>
#include <string>

#include "codegen/operators.h"
#include "support/lists.h"

// Some constants here are near pi or ln 2, and must not be those.
// NOLINTBEGIN(modernize-use-std-numbers)
namespace tw::cpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The high part has so few bits that its product with an exponent is exact, even without FMA.
constexpr double kLn2High = 0x1.63p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

/// Adding this to a float rounds it to a whole number n, and leaves n + 127 in the low bits.
constexpr double kExponentShift = 0x1.8p23 + 127;

// Minimax fits, lowest power first. Each coefficient was rounded before the next were refitted.
// clang-format off
/// (e^r - 1) / r on [-ln 2 / 2, ln 2].
constexpr std::array kExp = {
    0.999999881, 0.500002265, 0.166671976, 0.0416201204, 0.00831904635, 0.00163113035};
/// (e^r - 1 - r) / r^2 on [-ln 2 / 2, ln 2 / 2].
constexpr std::array kExpm1 = {
    0.49999997, 0.166665465, 0.0416674353, 0.00836625788, 0.00138706458};
/// (2^f - 1) / f on [-1/2, 1/2].
constexpr std::array kExp2 = {
    0.693147004, 0.240222469, 0.0555071123, 0.00967129413, 0.0013269406};
/// (log(1 + f) - f) / f^2 for 1 + f in [sqrt(1/2), sqrt(2)].
constexpr std::array kLog = {
    -0.499999911, 0.333339483, -0.250017852, 0.199621573, -0.165700302, 0.149167627,
    -0.143098682, 0.0874053761};
/// -log(erfc(a)) / a - 1 on [0, 4].
constexpr std::array kErf = {
    0.128379211, 0.636616349, 0.102815688, -0.0193260293, 0.000212623549, 0.00124616781,
    -0.000378815865, 4.03797276e-05};
/// log2(erfc(a / sqrt(2))) / a on [0, 13].
constexpr std::array kGelu = {
    -1.15111351, -0.459123969, -0.0527658127, 0.00744485715, -0.00040394871, -9.3784518e-05,
    2.6467962e-05, -3.18988464e-06, 2.14166775e-07, -7.7559692e-09, 1.18252741e-10};
/// sin(r) / r as a function of r^2, for r in [-pi / 2, pi / 2].
constexpr std::array kSin = {
    1.0, -0.1666666662588342, 0.0083333310969962698, -0.00019840866648927993,
    2.7525302284534564e-06, -2.3887428900625266e-08};
// clang-format on

SsaValue mul_add(SsaValue a, double b, SsaValue c) { return mul_add(a, a.like(b), c); }
SsaValue mul_add(SsaValue a, SsaValue b, double c) { return mul_add(a, b, a.like(c)); }

SsaValue polynomial(SsaValue x, std::span<const double> coefficients) {
  SsaValue sum = x.like(coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = mul_add(sum, x, coefficients[i]);
  return sum;
}

// Each is one x86 instruction, and keeps a NaN.
SsaValue at_most(SsaValue x, double limit) { return blend(x > limit, x.like(limit), x); }
SsaValue at_least(SsaValue x, double limit) { return blend(x < limit, x.like(limit), x); }

SsaValue magnitude(SsaValue x) { return intrinsic("fabs", {x}); }

/// 2^n from `n + kExponentShift`. It is 0 for n = -127.
SsaValue power_of_two(SsaValue shifted) {
  return reinterpret(DType::f32, reinterpret(DType::u32, shifted) << 23);
}

SsaValue shifted_exponent(SsaValue x) {
  return mul_add(x, std::numbers::log2e, x.like(kExponentShift));
}

/// x - n ln 2, from `n + kExponentShift`.
SsaValue reduced(SsaValue x, SsaValue shifted) {
  const SsaValue n = shifted - kExponentShift;
  return mul_add(n, -kLn2Low, mul_add(n, -kLn2High, x));
}

/// 2^n e^r. Below, the clamp makes the first factor exactly 0, so no subnormal number arises from a
/// very negative argument. Above, n stops at 127 and the second factor grows until it overflows.
SsaValue exp(SsaValue x) {
  x = at_least(x, -88);
  const SsaValue shifted = at_most(shifted_exponent(x), kExponentShift + 127);
  const SsaValue r = reduced(x, shifted);
  return mul_add(polynomial(r, kExp), r, 1) * power_of_two(shifted);
}

/// e^x - 1, for an argument of moderate size.
SsaValue expm1(SsaValue x) {
  const SsaValue shifted = shifted_exponent(x);
  const SsaValue r = reduced(x, shifted);
  const SsaValue scale = power_of_two(shifted);
  return mul_add(mul_add(polynomial(r, kExpm1) * r, r, r), scale, scale - 1);
}

SsaValue log(SsaValue x) {
  constexpr auto kSqrtHalf = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const SsaValue subnormal = x < 0x1p-126;
  const SsaValue bits =
      reinterpret(DType::i32, x * blend(subnormal, x.like(0x1p23), x.like(1))) - kSqrtHalf;
  const SsaValue n = convert(DType::f32, bits >> 23) - blend(subnormal, x.like(23), x.like(0));
  const SsaValue f = reinterpret(DType::f32, (bits & 0x7fffff) + kSqrtHalf) - 1;
  const SsaValue small = mul_add(polynomial(f, kLog) * f, f, mul_add(n, kLn2Low, f));
  const SsaValue finite = blend(x == 0, x.like(-kInfinity), mul_add(n, kLn2High, small));
  const SsaValue nan = x.like(std::numeric_limits<double>::quiet_NaN());
  return blend(x < 0, nan, blend(x < kInfinity, finite, x));
}

SsaValue tanh(SsaValue x) {
  const SsaValue a = at_most(magnitude(x), 10);
  const SsaValue e = expm1(a + a);
  return intrinsic("copysign", {e / (e + 2), x});
}

/// 1 - e^log(erfc(a)), which one polynomial serves from 0 until the result is 1.
SsaValue erf(SsaValue x) {
  const SsaValue minus_a = -at_most(magnitude(x), 4);
  return intrinsic("copysign", {expm1(mul_add(polynomial(-minus_a, kErf), minus_a, minus_a)), x});
}

/// max(x, 0) - |x| Phi(-|x|), which does not cancel for a negative x as 1 + erf would. At the clamp
/// the power of two is exactly 0.
SsaValue gelu(SsaValue x) {
  const SsaValue a = at_most(magnitude(x), 13);
  const SsaValue exponent = mul_add(polynomial(a, kGelu), a, -1);
  const SsaValue shifted = exponent + kExponentShift;
  const SsaValue f = exponent - (shifted - kExponentShift);
  const SsaValue fraction = mul_add(polynomial(f, kExp2), f, 1);
  return mul_add(-(a * power_of_two(shifted)), fraction, at_least(x, 0));
}

/// Takes a multiple of pi off in `f64`. Beyond where that is accurate, the library takes over.
SsaValue sin_or_cos(UnaryOp op, SsaValue x) {
  constexpr double kPiHigh = 0x1.921fb544p1;
  constexpr double kPiLow = 0x1.0b4611a626331p-33;
  constexpr double kRoundingShift = 0x1.8p52;
  constexpr double kLargest = 0x1p20;
  const bool is_cos = op == UnaryOp::cos;

  // For a whole n, sin(x) = (-1)^n sin(x - n pi), and cos(x) = (-1)^n sin(x - (n - 1/2) pi).
  const SsaValue wide = convert(DType::f64, x);
  const SsaValue turns = wide * std::numbers::inv_pi;
  const SsaValue shifted = (is_cos ? turns + 0.5 : turns) + kRoundingShift;
  const SsaValue n = is_cos ? shifted - kRoundingShift - 0.5 : shifted - kRoundingShift;
  const SsaValue r = mul_add(n, -kPiLow, mul_add(n, -kPiHigh, wide));
  const SsaValue bits = reinterpret(DType::u64, r * polynomial(r * r, kSin));
  const SsaValue sign = reinterpret(DType::u64, shifted) << 63;
  const SsaValue near = convert(DType::f32, reinterpret(DType::f64, bits ^ sign));

  const SsaValue large = magnitude(x) > kLargest;
  return x.builder->choose(
      any_lane(large), [&] { return blend(large, call_math_library(name_of(op), {x}), near); },
      [&] { return near; });
}

SsaValue transcendental_f64(UnaryOp op, SsaValue x) {
  if (op == UnaryOp::sigmoid) return x.like(1) / (call_math_library("exp", {-x}) + 1);
  if (op == UnaryOp::gelu) {
    const SsaValue twice_phi = call_math_library("erfc", {x * (-std::numbers::sqrt2 / 2)});
    // The clamp keeps -inf from meeting a factor of 0.
    return at_least(x, -64) * 0.5 * twice_phi;
  }
  return call_math_library(name_of(op), {x});
}

}  // namespace

SsaValue emit_transcendental(UnaryOp op, SsaValue x) {
  if (x.dtype() == DType::f64) return transcendental_f64(op, x);
  switch (op) {
    case UnaryOp::exp: return exp(x);
    case UnaryOp::log: return log(x);
    case UnaryOp::sin:
    case UnaryOp::cos: return sin_or_cos(op, x);
    case UnaryOp::tanh: return tanh(x);
    case UnaryOp::erf: return erf(x);
    case UnaryOp::sigmoid: return x.like(1) / (exp(-x) + 1);
    case UnaryOp::gelu: return gelu(x);
    case UnaryOp::expm1:
    case UnaryOp::log1p:
    case UnaryOp::erfc: return call_math_library(name_of(op), {x});
    default: internal_error("'{}' is not a transcendental function", name_of(op));
  }
}

SsaValue call_math_library(std::string_view name, std::initializer_list<SsaValue> arguments) {
  const SsaValue first = *arguments.begin();
  const std::string symbol = std::string(name) + (first.dtype() == DType::f32 ? "f" : "");
  return from_lanes(first.lanes(), [&](int lane) {
    const auto scalars =
        mapped(arguments, [&](SsaValue argument) { return lane_of(argument, lane); });
    return first.builder->call(symbol, first.dtype(), scalars, /*pure=*/true);
  });
}

}  // namespace tw::cpu
// NOLINTEND(modernize-use-std-numbers)
