#include "codegen/operators.h"

#include <bit>
#include <cmath>

#include "codegen/math/functions.h"
#include "ir/build.h"

namespace tw::cpu {
namespace {

/// Each squaring doubles the relative error so far, so larger powers go by way of a logarithm.
constexpr double kMaxMultipliedExponent = 8;

SsaValue power_by_squaring(SsaValue base, uint64_t exponent) {
  if (exponent == 0) return base.like(1);
  if (exponent == 1) return base;
  const SsaValue half = power_by_squaring(base, exponent / 2);
  return exponent % 2 == 0 ? half * half : half * half * base;
}

SsaValue extreme(BinaryOp op, SsaValue a, SsaValue b) {
  const bool is_max = op == BinaryOp::max;
  // One x86 instruction. If either is NaN, it gives `fallback`.
  const auto pick = [&](SsaValue challenger, SsaValue fallback) {
    return blend(is_max ? challenger > fallback : challenger < fallback, challenger, fallback);
  };
  if (!is_float(a.dtype())) return pick(b, a);
  if (a.builder->target().architecture == Architecture::aarch64) {
    return intrinsic(is_max ? "maximum" : "minimum", {a, b});
  }
  if (uniform_constant(is_nan(a)) == 0) return pick(a, b);
  // All ones is a NaN. It is `b` that is tested, to keep the test off an accumulator's chain.
  const DType bits = a.dtype() == DType::f32 ? DType::i32 : DType::i64;
  return reinterpret(a.dtype(), reinterpret(bits, pick(b, a)) | -convert(bits, is_nan(b)));
}

SsaValue shift(BinaryOp op, SsaValue a, SsaValue count) {
  const int width = 8 * size_of(a.dtype());
  const SsaValue inside = (count >= 0) & (count < width);
  if (op == BinaryOp::shr && is_signed(a.dtype())) {
    return a >> blend(inside, count, count.like(width - 1));
  }
  return blend(inside, op == BinaryOp::shl ? a << count : a >> count, a.like(0));
}

SsaValue power(SsaValue a, SsaValue b) {
  if (is_float(a.dtype())) return math::pow(a, b);
  const auto exponent = uniform_constant(b);
  TW_CHECK(exponent.has_value());
  return power_by_squaring(a, static_cast<uint64_t>(*exponent));
}

}  // namespace

SsaValue emit_unary(UnaryOp op, SsaValue a) {
  switch (op) {
    case UnaryOp::neg: return -a;
    case UnaryOp::abs: return is_float(a.dtype()) ? intrinsic("fabs", {a}) : blend(a < 0, -a, a);
    case UnaryOp::invert: return ~a;
    case UnaryOp::popcount: return intrinsic("ctpop", {a});
    case UnaryOp::to_bits:
    case UnaryOp::from_bits: return reinterpret(result_of(op, a.dtype()), a);
    case UnaryOp::stored: return a;
    case UnaryOp::sqrt: return intrinsic("sqrt", {a});
    case UnaryOp::rsqrt: return a.like(1) / intrinsic("sqrt", {a});
    case UnaryOp::floor: return intrinsic("floor", {a});
    case UnaryOp::ceil: return intrinsic("ceil", {a});
    case UnaryOp::round: return intrinsic("roundeven", {a});
    case UnaryOp::exp: return math::exp(a);
    case UnaryOp::expm1: return math::expm1(a);
    case UnaryOp::log: return math::log(a);
    case UnaryOp::log1p: return math::log1p(a);
    case UnaryOp::sin: return math::sin(a);
    case UnaryOp::cos: return math::cos(a);
    case UnaryOp::tanh: return math::tanh(a);
    case UnaryOp::erf: return math::erf(a);
    case UnaryOp::erfc: return math::erfc(a);
    case UnaryOp::sigmoid: return math::sigmoid(a);
    case UnaryOp::gelu: return math::gelu(a);
  }
  internal_error("unknown operator");
}

SsaValue emit_binary(BinaryOp op, SsaValue a, SsaValue b) {
  switch (op) {
    case BinaryOp::add: return a + b;
    case BinaryOp::sub: return a - b;
    case BinaryOp::mul: return a * b;
    case BinaryOp::div: return a / b;
    case BinaryOp::floor_div: return emit_division(a, b).quotient;
    case BinaryOp::floor_mod: return emit_division(a, b).remainder;
    case BinaryOp::pow: return power(a, b);
    case BinaryOp::min:
    case BinaryOp::max: return extreme(op, a, b);
    case BinaryOp::atan2: return math::atan2(a, b);
    case BinaryOp::bit_and: return a & b;
    case BinaryOp::bit_or: return a | b;
    case BinaryOp::bit_xor: return a ^ b;
    case BinaryOp::shl:
    case BinaryOp::shr: return shift(op, a, b);
    case BinaryOp::lt: return a < b;
    case BinaryOp::le: return a <= b;
    case BinaryOp::eq: return a == b;
    case BinaryOp::ne: return a != b;
  }
  internal_error("unknown operator");
}

std::optional<SsaValue> emit_constant_power(SsaValue base, double exponent) {
  if (exponent == 0.5) {
    // Unlike a square root, the power is +0 at -0 and +inf at -inf.
    using math::kInfinity;
    return blend(base == -kInfinity, base.like(kInfinity), intrinsic("sqrt", {base}) + 0.0);
  }
  // A negative power inverts first, which adds to the error but cannot overflow on the way.
  const double limit = exponent < 0 ? kMaxMultipliedExponent / 2 : kMaxMultipliedExponent;
  if (exponent != std::floor(exponent) || std::abs(exponent) > limit) return {};
  return power_by_squaring(exponent < 0 ? base.like(1) / base : base,
                           static_cast<uint64_t>(std::abs(exponent)));
}

SsaValue emit_reduce_lanes(Reducer reducer, SsaValue vector) {
  const int lanes = vector.lanes();
  if (lanes == 1) return vector;
  const BinaryOp op = operator_of(reducer);
  const int half = static_cast<int>(std::bit_floor(static_cast<unsigned>(lanes - 1)));
  const SsaValue low = lanes_from(vector, 0, half);
  const SsaValue high = lanes_from(vector, half, lanes - half);
  if (lanes == 2 * half) return emit_reduce_lanes(reducer, emit_binary(op, low, high));
  const SsaValue first = emit_reduce_lanes(reducer, low);
  return emit_binary(op, first, emit_reduce_lanes(reducer, high));
}

}  // namespace tw::cpu
