#include <cmath>

#include "codegen/operators.h"

namespace tw::cpu {
namespace {

SsaValue bits_of(SsaValue single) { return reinterpret(DType::u32, single); }

SsaValue widen_f16(SsaValue half) {
  if (half.builder->converts_f16()) return convert(DType::f32, half);
  const SsaValue bits = convert(DType::u32, reinterpret(DType::u16, half));
  const SsaValue magnitude = bits & 0x7fff;
  const SsaValue subnormal = convert(DType::f32, reinterpret(DType::i32, magnitude)) * 0x1p-24;
  const SsaValue bias =
      blend(magnitude >= 0x7c00, bits.like((255 - 31) << 23), bits.like((127 - 15) << 23));
  const SsaValue result = blend(magnitude < 0x400, bits_of(subnormal), (magnitude << 13) + bias);
  return reinterpret(DType::f32, result | ((bits & 0x8000) << 16));
}

SsaValue widen_bf16(SsaValue half) {
  return reinterpret(DType::f32, convert(DType::u32, reinterpret(DType::u16, half)) << 16);
}

/// Drops the low `count` bits, rounding to nearest even.
SsaValue round_off(SsaValue bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

SsaValue narrow_to_f16(SsaValue single) {
  if (single.builder->converts_f16()) return convert(DType::f16, single);
  const SsaValue magnitude = intrinsic("fabs", {single});
  const SsaValue normal = round_off(bits_of(magnitude) - ((127 - 15) << 23), 13);
  // The last place of 0.5 is that of a subnormal half, so the addition does the rounding.
  const SsaValue subnormal = bits_of(magnitude + 0.5) - bits_of(single.like(0.5));
  SsaValue bits = blend(magnitude < 0x1p-14, subnormal, normal);
  bits = blend(magnitude >= 0x1p16, bits.like(0x7c00), bits);
  bits = blend(is_nan(single), bits.like(0x7e00), bits);
  return reinterpret(DType::f16, convert(DType::u16, bits | ((bits_of(single) >> 16) & 0x8000)));
}

SsaValue narrow_to_bf16(SsaValue single) {
  const SsaValue bits = bits_of(single);
  const SsaValue rounded = blend(is_nan(single), (bits >> 16) | 0x40, round_off(bits, 16));
  return reinterpret(DType::bf16, convert(DType::u16, rounded));
}

/// Rounds to odd: truncates, and sets the last bit if anything was lost. A second rounding to at
/// least two bits fewer then gives what a single one would have.
SsaValue to_f32_rounding_to_odd(SsaValue a) {
  if (a.dtype() == DType::f32 || size_of(a.dtype()) <= 2) return convert(DType::f32, a);
  if (is_integer(a.dtype()) && size_of(a.dtype()) == 8) {
    const SsaValue exact = intrinsic("fabs", {convert(DType::f64, a)}) < 0x1p53;
    const SsaValue sticky = (a | ((a & 0x7ff) + 0x7ff)) & a.like_bits(~int64_t{0x7ff});
    a = blend(exact, a, sticky);
  }
  const SsaValue wide = convert(DType::f64, a);
  const SsaValue nearest = convert(DType::f32, wide);
  const SsaValue back = convert(DType::f64, nearest);
  const SsaValue rounded_away = intrinsic("fabs", {back}) > intrinsic("fabs", {wide});
  const SsaValue truncated = bits_of(nearest) - convert(DType::u32, rounded_away);
  return reinterpret(DType::f32, truncated | convert(DType::u32, back != wide));
}

// LLVM's saturating conversions would take a vector apart lane by lane.
SsaValue saturate_to_integer(DType type, SsaValue a) {
  const int value_bits = 8 * size_of(type) - (is_signed(type) ? 1 : 0);
  const double limit = std::ldexp(1, value_bits);
  const SsaValue lowest = a.like(is_signed(type) ? -limit : 0);
  // A NaN fails the comparison, which for an unsigned type gives the 0 that it should.
  const SsaValue number = is_signed(type) ? blend(is_nan(a), a.like(0), a) : a;
  const SsaValue raised = blend(number > lowest, number, lowest);
  if (size_of(type) < 4) {
    const SsaValue highest = a.like(limit - 1);
    return convert(type, convert(DType::i32, blend(raised < highest, raised, highest)));
  }
  const SsaValue truncated = convert(type, raised);
  const auto highest = static_cast<int64_t>(~uint64_t{0} >> (64 - value_bits));
  return blend(raised >= limit, truncated.like_bits(highest), truncated);
}

}  // namespace

SsaValue emit_cast(DType type, SsaValue a) {
  if (a.dtype() == type) return a;
  if (a.dtype() == DType::f16) return emit_cast(type, widen_f16(a));
  if (a.dtype() == DType::bf16) return emit_cast(type, widen_bf16(a));
  if (type == DType::f16) return narrow_to_f16(to_f32_rounding_to_odd(a));
  if (type == DType::bf16) return narrow_to_bf16(to_f32_rounding_to_odd(a));
  if (type == DType::boolean) return a != 0;
  if (is_float(a.dtype()) && is_integer(type)) return saturate_to_integer(type, a);
  return convert(type, a);
}

}  // namespace tw::cpu
