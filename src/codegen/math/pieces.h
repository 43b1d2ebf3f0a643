// What the approximations of functions are made of. All of it serves `f32` and `f64`.
#pragma once

#include <initializer_list>
#include <limits>
#include <span>
#include <string_view>

#include "codegen/builder.h"

namespace tw::cpu::math {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// The layout of a float.
struct Format {
  int fraction_bits;
  int bias;
  /// Adding this rounds a number to a whole one, and leaves that in the low bits.
  double rounding_shift;
  /// It has so few bits that its product with an exponent is exact, even without FMA.
  double ln2_high;
  double ln2_low;
};
Format format_of(SsaValue x);

inline bool is_single(SsaValue x) { return x.dtype() == DType::f32; }

using cpu::mul_add;
inline SsaValue mul_add(SsaValue a, double b, SsaValue c) { return mul_add(a, a.like(b), c); }
inline SsaValue mul_add(SsaValue a, SsaValue b, double c) { return mul_add(a, b, a.like(c)); }

// Each is one x86 instruction, and keeps a NaN.
inline SsaValue at_most(SsaValue x, double limit) { return blend(x > limit, x.like(limit), x); }
inline SsaValue at_least(SsaValue x, double limit) { return blend(x < limit, x.like(limit), x); }

inline SsaValue magnitude(SsaValue x) { return intrinsic("fabs", {x}); }
inline SsaValue with_sign_of(SsaValue sign, SsaValue x) { return intrinsic("copysign", {x, sign}); }
/// Unlike `x < 0`, it holds for -0.
SsaValue has_sign_bit(SsaValue x);

/// Adding this rounds to a whole number, in the form that `power_of_two` takes.
inline double exponent_shift(SsaValue x) { return format_of(x).rounding_shift + format_of(x).bias; }
/// 2^n from `n + exponent_shift`. It is 0 for n = -bias.
SsaValue power_of_two(SsaValue shifted);

/// The coefficients are from the lowest power up.
SsaValue polynomial(SsaValue x, std::span<const double> coefficients);
/// With the coefficients for the type of `x`.
inline SsaValue polynomial(SsaValue x, std::span<const double> for_f32,
                           std::span<const double> for_f64) {
  return polynomial(x, is_single(x) ? for_f32 : for_f64);
}

/// Calls the C library on each lane. `name` is that of the function on doubles.
SsaValue call_library(std::string_view name, std::initializer_list<SsaValue> arguments);
/// `usual`, but the C library's result in the lanes that are `rare`.
SsaValue or_library(SsaValue usual, SsaValue rare, std::string_view name,
                    std::initializer_list<SsaValue> arguments);

/// The number `high + low`, which has about twice the digits of either.
struct Pair {
  SsaValue high;
  SsaValue low;
};

/// It is exact if `a` is 0 or has an exponent no smaller than that of `b`.
Pair ordered_sum(SsaValue a, SsaValue b);
/// It is exact far from overflow and underflow.
Pair exact_product(SsaValue a, SsaValue b);

}  // namespace tw::cpu::math
