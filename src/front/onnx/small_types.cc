#include "front/onnx/small_types.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "front/operators/builder.h"

namespace tw::onnx {
namespace {

using namespace ops;
using Specials = SmallType::Specials;

constexpr auto kSmallTypes = std::to_array<SmallType>({
    {17, "float8_e4m3fn", 8, DType::f32, 3, 7, Specials::highest_is_nan},
    {18, "float8_e4m3fnuz", 8, DType::f32, 3, 8, Specials::negative_zero_is_nan},
    {19, "float8_e5m2", 8, DType::f32, 2, 15, Specials::ieee},
    {20, "float8_e5m2fnuz", 8, DType::f32, 2, 16, Specials::negative_zero_is_nan},
    {21, "uint4", 4, DType::u8},
    {22, "int4", 4, DType::i8},
    {23, "float4_e2m1fn", 4, DType::f32, 1, 1},
    {25, "uint2", 2, DType::u8},
    {26, "int2", 2, DType::i8},
});

int sign_bit(const SmallType& type) { return 1 << (type.bits - 1); }
int infinity_code(const SmallType& type) { return sign_bit(type) - (1 << type.mantissa_bits); }
int nan_code(const SmallType& type) {
  return sign_bit(type) - (type.specials == Specials::negative_zero_is_nan ? 0 : 1);
}

double value_of(const SmallType& type, int code) {
  const int magnitude = code % sign_bit(type);
  const double sign = code == magnitude ? 1 : -1;
  if (type.specials == Specials::ieee && magnitude >= infinity_code(type))
    return magnitude == infinity_code(type) ? sign * HUGE_VAL : NAN;
  if (type.specials != Specials::none && (code == nan_code(type) || magnitude == nan_code(type)))
    return NAN;
  const int one = 1 << type.mantissa_bits;
  const int exponent = magnitude / one;
  return sign * std::ldexp(magnitude % one + (exponent > 0 ? one : 0),
                           std::max(exponent, 1) - type.bias - type.mantissa_bits);
}

double largest_of(const SmallType& type) {
  int code = sign_bit(type) - 1;
  while (!std::isfinite(value_of(type, code))) --code;
  return value_of(type, code);
}

/// The type's floats around `x` are multiples of `step`, which grows with `exponent`.
struct Spacing {
  Buffer exponent;  ///< An `i32`, which is 0 for the subnormal numbers and the least normal ones.
  Buffer step;
};

Spacing spacing_at(Builder& b, const SmallType& type, const Buffer& x) {
  constexpr int kBiasOfF32 = 127;
  const int least = kBiasOfF32 + 1 - type.bias;
  const Buffer exponent = b.map(DType::i32, "max((bitcast(abs({}), i32) >> 23) - {}, 0)", x, least);
  return {exponent,
          b.map(DType::f32, "bitcast({} + {} << 23, f32)", exponent, least - type.mantissa_bits)};
}

Buffer round_to_small_float(Builder& b, const SmallType& type, const Buffer& x, bool saturates) {
  const double largest = largest_of(type);
  const Buffer near = b.map(DType::f32, "round({0} / {1}) * {1}", x, spacing_at(b, type, x).step);
  std::string pattern = "clamp({0}, -{1}, {1})";
  if (!saturates && type.specials != Specials::none) {
    pattern = text("{} if {} else {}", type.specials == Specials::ieee ? "{0} * inf" : "nan",
                   "abs({0}) > {1}", "{0}");
  }
  if (type.specials == Specials::negative_zero_is_nan) pattern = "0 if {0} == 0 else " + pattern;
  if (type.specials == Specials::none) pattern = "0 if {0} != {0} else " + pattern;
  return b.map(DType::f32, pattern, near, largest);
}

}  // namespace

const SmallType* small_type(int64_t code) {
  const auto* found = std::ranges::find(kSmallTypes, code, &SmallType::code);
  return found == kSmallTypes.end() ? nullptr : found;
}

int least_of(const SmallType& type) { return type.wide == DType::i8 ? -sign_bit(type) : 0; }
int greatest_of(const SmallType& type) { return least_of(type) + (1 << type.bits) - 1; }

Buffer decoded(Builder& b, const SmallType& type, const Buffer& codes) {
  const int count = 1 << type.bits;
  if (is_integer(type.wide)) {
    return b.map(type.wide, "{0}((i32({1}) - {2} & {3}) + {2})", type.wide, codes, least_of(type),
                 count - 1);
  }
  const Tensor table(DType::f32, {count});
  for (int code = 0; code < count; ++code) table.set(code, value_of(type, code));
  return b.map(DType::f32, "{}[i64({}) % {}]", name_in_formulas(b.constant(table)), codes, count);
}

Buffer encoded(Builder& b, const SmallType& type, const Buffer& values) {
  if (is_integer(type.wide))
    return b.map(DType::u8, "u8(i32({}) & {})", values, (1 << type.bits) - 1);
  const auto [exponent, step] = spacing_at(b, type, values);
  const Buffer magnitude =
      b.map(DType::i32, "{3} if abs({0}) == inf else ({1} << {4}) + i32(abs({0}) / {2})", values,
            exponent, step, infinity_code(type), type.mantissa_bits);
  return b.map(DType::u8, "u8({2} if {0} != {0} else {1} + {3} if bitcast({0}, i32) < 0 else {1})",
               values, magnitude, nan_code(type), sign_bit(type));
}

Buffer cast_to_small(Builder& b, const SmallType& type, const Buffer& x, bool saturates) {
  if (is_float(type.wide))
    return round_to_small_float(b, type, b.computed_in(DType::f32, x), saturates);
  if (!is_float(x->dtype)) return decoded(b, type, b.cast(DType::u8, x));
  // ONNX leaves open what a float out of range becomes. Its own evaluator gives 0.
  return b.map(type.wide, "{0}({1}) if {2} < {1} < {3} else 0", type.wide, x, least_of(type) - 1,
               greatest_of(type) + 1);
}

}  // namespace tw::onnx
