#include <bit>
#include <cmath>
#include <cstdint>

#include "codegen/math/pieces.h"
#include "codegen/operators.h"

namespace tw::cpu {
namespace {

/// The upper half of the product of two `u64`, from the products of their halves, which is all that
/// vector units have.
SsaValue high_product(SsaValue a, SsaValue b) {
  const auto low = [](SsaValue x) { return x & 0xffffffff; };
  const SsaValue middle = (a >> 32) * low(b) + ((low(a) * low(b)) >> 32);
  const SsaValue other = low(a) * (b >> 32) + low(middle);
  return (a >> 32) * (b >> 32) + (middle >> 32) + (other >> 32);
}

/// Of a dividend that is not negative, by a constant that is no power of two.
SsaValue quotient_by_constant(SsaValue a, uint64_t divisor) {
  // LLVM multiplies by a reciprocal itself, but takes a vector of 64-bit lanes apart to do so. That
  // suits an index, whose lanes are wanted one by one.
  const bool fills_vectors = a.lanes() >= 4 && a.builder->target().lanes(DType::u64) >= 4;
  if (size_of(a.dtype()) < 8 || a.dtype() == DType::index || !fills_vectors)
    return a / a.like_bits(static_cast<int64_t>(divisor));
  // Granlund and Montgomery's method. The reciprocal has 65 bits, of which the first is implied.
  __extension__ using Wide = unsigned __int128;
  const int bits = static_cast<int>(std::bit_width(divisor));
  const auto reciprocal = static_cast<int64_t>((((Wide{1} << bits) - divisor) << 64) / divisor + 1);
  const SsaValue dividend = reinterpret(DType::u64, a);
  const SsaValue high = high_product(dividend, dividend.like_bits(reciprocal));
  return reinterpret(a.dtype(), (high + ((dividend - high) >> 1)) >> (bits - 1));
}

/// Rounds toward zero. Vector units divide only floats, but one with more digits than the integers
/// never rounds a quotient up to the next whole number.
SsaValue truncated_quotient(SsaValue a, SsaValue b) {
  const int bytes = size_of(a.dtype());
  if (a.lanes() == 1 || bytes == 8) return a / b;
  const DType real = bytes == 4 ? DType::f64 : DType::f32;
  const SsaValue quotient = convert(real, a) / convert(real, b);
  return convert(a.dtype(), bytes == 4 ? quotient : convert(DType::i32, quotient));
}

Division divide_integers(SsaValue a, SsaValue b) {
  const bool sign = is_signed(a.dtype());
  if (const auto divisor = uniform_constant(b); divisor && *divisor > 0) {
    const auto bits = static_cast<uint64_t>(*divisor);
    if (std::has_single_bit(bits)) return {a >> std::countr_zero(bits), a & (b - 1)};
    // For a negative `a`, floor(a / b) is ~(~a / b), and ~a is not negative.
    const SsaValue flip = sign ? a >> (8 * size_of(a.dtype()) - 1) : a.like(0);
    const SsaValue quotient = quotient_by_constant(a ^ flip, bits) ^ flip;
    return {quotient, a - quotient * b};
  }
  // The machine traps on 0, and on the lowest value by -1.
  const SsaValue by_zero = b == 0;
  const SsaValue divisor = blend(sign ? by_zero | (b == -1) : by_zero, b.like(1), b);
  SsaValue quotient = truncated_quotient(a, divisor);
  SsaValue remainder = a - quotient * divisor;
  if (sign) {
    const SsaValue rounded_up = (remainder != 0) & ((remainder ^ b) < 0);
    quotient = blend(b == -1, -a, blend(rounded_up, quotient - 1, quotient));
    remainder = blend(rounded_up, remainder + b, remainder);
  }
  return {blend(by_zero, a.like(0), quotient), remainder};
}

/// C's `fmod`. While the rounded quotient still tells whole numbers apart, its floor is right or
/// one too large, and either way a fused multiply-add leaves an exact remainder.
SsaValue truncated_remainder(SsaValue a, SsaValue b) {
  if (!a.builder->target().has_fma) return math::call_library("fmod", {a, b});
  const SsaValue dividend = math::magnitude(a);
  const SsaValue divisor = math::magnitude(b);
  const SsaValue quotient = intrinsic("floor", {dividend / divisor});
  const SsaValue rest = mul_add(-quotient, divisor, dividend);
  const SsaValue is_usual =
      (quotient < std::ldexp(1, math::format_of(a).fraction_bits)) & (divisor < math::kInfinity);
  // The library gives NaN too, which is worth not asking for: a lane that is off divides 0 by 0.
  const SsaValue is_rare = ~is_usual & ~is_nan(quotient) & (divisor != 0);
  return math::or_library(math::with_sign_of(a, blend(rest < 0, rest + divisor, rest)), is_rare,
                          "fmod", {a, b});
}

/// The quotient comes from the exact remainder: floor(a / b) is one too large where the division
/// rounds up to a whole number, as in 1 // 0.1.
Division divide_floats(SsaValue a, SsaValue b) {
  const SsaValue truncated = truncated_remainder(a, b);
  const SsaValue rounded_up = (truncated != 0) & ((truncated < 0) ^ (b < 0));
  const SsaValue remainder = blend(rounded_up, truncated + b, truncated);
  const SsaValue near = (a - truncated) / b - convert(a.dtype(), rounded_up);
  const SsaValue below = intrinsic("floor", {near});
  const SsaValue whole = blend(near - below > 0.5, below + 1, below);
  return {blend(b == 0, a / b, math::with_sign_of(a / b, whole)), math::with_sign_of(b, remainder)};
}

}  // namespace

Division emit_division(SsaValue a, SsaValue b) {
  return is_float(a.dtype()) ? divide_floats(a, b) : divide_integers(a, b);
}

}  // namespace tw::cpu
