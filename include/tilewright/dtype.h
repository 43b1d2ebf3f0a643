// The element types of tensors.
#pragma once

#include <cstdint>

namespace tw {

enum class DType : std::uint8_t {
  boolean,  ///< One byte in memory; any value but 0 is true.
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f16,
  bf16,
  f32,
  f64,
  index,    ///< Inside the compiler only: a 64-bit integer whose arithmetic never overflows.
  pointer,  ///< Inside the compiler only: an address.
};

}  // namespace tw
