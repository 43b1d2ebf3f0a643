// Integers that stand for real numbers.
#pragma once

#include "front/operators/builder.h"

namespace tw::ops {

/// The tensor of `shape` whose integers lie end to end in `bytes`, the first in the lowest bits.
/// Each becomes a `u8` or an `i8`.
Buffer unpacked(Builder& b, const Buffer& bytes, const Dims& shape, int64_t bits,
                bool is_signed = false);

/// The tensor of `shape` in which each `block` elements along `axis` have one of `parameter`'s.
Buffer repeated_in_blocks(Builder& b, const Buffer& parameter, const Dims& shape, size_t axis,
                          int64_t block);

/// `(x - zero) * scale`, as `type`. The zero point is a number or an integer or float tensor.
Buffer dequantized(Builder& b, DType type, const Buffer& x, const Aligned& scale,
                   const std::optional<Piece>& zero);

/// Rounds and offsets `quotient`, a pattern over `operands`. The cast saturates.
Buffer round_to_integers(Builder& b, DType type, DType floats, std::string_view quotient,
                         Pieces operands, const std::optional<Aligned>& zero);

}  // namespace tw::ops
