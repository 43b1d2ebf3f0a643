// ONNX's floats of 8 bits or fewer, and its integers of fewer. Their codes are only stored: a
// program has their values, in a type that holds them all.
#pragma once

#include <cstdint>
#include <string_view>

#include "ir/expr.h"

namespace tw::ops {
class Builder;
}

namespace tw::onnx {

struct SmallType {
  /// Which codes of a float stand for no finite number.
  enum class Specials : uint8_t { none, ieee, highest_is_nan, negative_zero_is_nan };

  int64_t code;
  std::string_view name;  ///< As NumPy has it, through ml_dtypes.
  int bits;
  DType wide;  ///< `f32`, `i8` or `u8`.
  int mantissa_bits = 0;
  int bias = 0;
  Specials specials = Specials::none;
};

/// Null unless ONNX's number is that of such a type.
const SmallType* small_type(int64_t code);

/// The values of `codes`, each of which is in the low bits of a `u8`.
Buffer decoded(ops::Builder& b, const SmallType& type, const Buffer& codes);
/// The codes of values that the type has.
Buffer encoded(ops::Builder& b, const SmallType& type, const Buffer& values);
/// The values that a cast gives. With `saturates`, a float too large becomes the largest.
Buffer cast_to_small(ops::Builder& b, const SmallType& type, const Buffer& x, bool saturates);
/// Of an integer type.
int least_of(const SmallType& type);
int greatest_of(const SmallType& type);

}  // namespace tw::onnx
