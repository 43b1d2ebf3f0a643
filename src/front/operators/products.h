// Sums of products: matrix products, Einstein sums and convolutions.
#pragma once

#include "front/operators/windows.h"

namespace tw::ops {

/// An operand. Integers narrower than 32 bits are multiplied as `i32`.
struct Factor {
  Buffer value;
  /// A zero point, which is subtracted first.
  std::optional<Aligned> zero;
};

/// The type in which products of `type` are summed.
DType sum_type(DType type);
/// The type of a product that is `type` in the end. One that is not final is kept wide.
DType product_type(DType type, bool is_final);

/// As NumPy's `matmul`. A swapped operand has its last two axes the other way round.
Buffer matrix_product(Builder& b, DType type, const Factor& left, const Factor& right,
                      bool left_is_swapped = false, bool right_is_swapped = false);
/// As NumPy's `einsum`.
Buffer einstein_sum(Builder& b, std::string_view equation, Buffers tensors);

/// `x` is [batch, channels, ...] and `weights` is [filters, channels / groups, ...].
Buffer convolution(Builder& b, DType type, const Factor& x, const Factor& weights,
                   const Windows& windows, const Expr& groups);
/// Its gradient. `weights` is [channels, filters / groups, ...], and `places` is the extent of the
/// result, of which the padding has been cut off.
Buffer transposed_convolution(Builder& b, DType type, const Buffer& x, const Buffer& weights,
                              const Windows& windows, const Expr& groups);

}  // namespace tw::ops
