// The scales and zero points that quantized operators share.
#pragma once

#include "front/onnx/call.h"

namespace tw::onnx {

/// One for all, or one for each element along `axis`.
Aligned along(Builder& b, const Buffer& parameter, FunctionRef<size_t()> axis);
Aligned along(Builder& b, const Buffer& parameter, size_t axis);
Aligned single(Builder& b, const Buffer& parameter);
/// One for all of a matrix, or one for each row or for each column.
Aligned for_matrix(Builder& b, const Buffer& parameter, bool is_for_rows);

/// Nothing if it is left out, or is a constant that is all 0.
std::optional<Buffer> zero_point(Builder& b, const Call& call, std::string_view name);

/// Of the inputs "a" and "b", less "a_zero_point" and "b_zero_point".
Buffer integer_matrix_product(Builder& b, const Call& call);
/// Such sums times the scales of their factors, as `f32`. The second is the input "b_scale".
Buffer scaled_sums(Builder& b, const Call& call, const Buffer& sums, const Buffer& a_scale);

/// The bytes, the scale and the zero point that cover the range of `real`.
Buffers quantized_over_range(Builder& b, const Buffer& real);

}  // namespace tw::onnx
