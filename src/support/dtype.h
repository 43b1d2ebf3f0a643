// Facts about element types, and the rounding of the narrow floats.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tilewright/dtype.h"

namespace tw {

/// The name that kernel text uses: "f32", "bool".
std::string_view name_of(DType type);
/// The tensor element type of that name, if there is one.
std::optional<DType> parse_dtype(std::string_view name);
/// The bytes that an element takes in memory.
int size_of(DType type);
/// The unsigned integer type of the same width.
DType unsigned_like(DType type);

constexpr bool is_float(DType type) { return type >= DType::f16 && type <= DType::f64; }
constexpr bool is_narrow_float(DType type) { return type == DType::f16 || type == DType::bf16; }
constexpr bool is_unsigned(DType type) { return type >= DType::u8 && type <= DType::u64; }
constexpr bool is_signed(DType type) {
  return (type >= DType::i8 && type <= DType::i64) || type == DType::index;
}
constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }

/// Keeps the low bits of `value` that fit `type`, extended by its sign. A `u64` keeps its bits.
int64_t wrap_to(DType type, int64_t value);

/// The bits of `value` as an `f16` or `bf16`, rounded once, to nearest even.
uint16_t to_narrow_bits(DType type, double value);
float from_narrow_bits(DType type, uint16_t bits);
/// `value` rounded to the nearest number of a float type.
double round_to(DType type, double value);

}  // namespace tw
