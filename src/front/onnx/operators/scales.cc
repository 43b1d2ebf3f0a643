#include "front/onnx/operators/scales.h"

#include "front/operators/products.h"
#include "front/operators/quantization.h"
#include "front/operators/reductions.h"
#include "support/lists.h"

namespace tw::onnx {

Aligned along(Builder& b, const Buffer& parameter, FunctionRef<size_t()> axis) {
  if (is_const(b.count(parameter), 1)) return {b.reshape(parameter, {})};
  b.require_rank(parameter, 1, 1, "a scale or zero point");
  return {parameter, axis()};
}

Aligned along(Builder& b, const Buffer& parameter, size_t axis) {
  return along(b, parameter, [&] { return axis; });
}

Aligned single(Builder& b, const Buffer& parameter) {
  return along(b, parameter,
               []() -> size_t { fail("a scale or zero point must be a single value"); });
}

std::optional<Buffer> zero_point(Builder& b, const Call& call, std::string_view name) {
  std::optional<Buffer> given = call.optional(name);
  if (!given) return given;
  const auto* constant = b.program()[*given].as<Constant>();
  if (constant == nullptr) return given;
  const std::span bytes(constant->elements.data(), constant->elements.bytes());
  return all_of(bytes, [](std::byte each) { return each == std::byte{}; }) ? std::nullopt : given;
}

Aligned for_matrix(Builder& b, const Buffer& parameter, bool is_for_rows) {
  if (is_const(b.count(parameter), 1)) return single(b, parameter);
  if (rank_of(parameter) == 1 && is_for_rows)
    return {b.reshape(parameter, {b.extent(parameter, 0), 1})};
  const size_t rank = rank_of(parameter);
  if (rank > 1 && !is_const(b.extent(parameter, rank - (is_for_rows ? 1 : 2)), 1)) {
    fail("a scale or zero point of shape {} varies along the sum", b.describe(b.shape(parameter)));
  }
  return {parameter};
}

Buffer integer_matrix_product(Builder& b, const Call& call) {
  Factor left = {call["a"]};
  Factor right = {call["b"]};
  if (const auto zero = zero_point(b, call, "a_zero_point")) left.zero = for_matrix(b, *zero, true);
  if (const auto zero = zero_point(b, call, "b_zero_point"))
    right.zero = for_matrix(b, *zero, false);
  return matrix_product(b, DType::i32, left, right);
}

Buffer scaled_sums(Builder& b, const Call& call, const Buffer& sums, const Buffer& a_scale) {
  const Buffer scale = b.map(DType::f32, "f32({}) * f32({})", for_matrix(b, a_scale, true),
                             for_matrix(b, call["b_scale"], false));
  b.require_stretches({scale}, b.shape(sums));
  return b.map(DType::f32, "f32({}) * {}", sums, scale);
}

Buffers quantized_over_range(Builder& b, const Buffer& real) {
  const Buffer x = b.cast(DType::f32, real);
  const Axes all = axes_between(0, rank_of(x));
  const Buffer least = reduce(b, DType::f32, x, {"min", all, false});
  const Buffer most = reduce(b, DType::f32, x, {"max", all, false});
  const Buffer range = b.map(DType::f32, "relu({}) - min({}, 0)", most, least);
  const Buffer scale = b.map(DType::f32, "1 if {0} == 0 else {0} / 255", range);
  const Buffer zero = b.map(DType::u8, "u8(round(-min({}, 0) / {}))", least, scale);
  return {round_to_integers(b, DType::u8, DType::f32, "{0} / {1}", {x, scale}, Aligned{zero}),
          scale, zero};
}

}  // namespace tw::onnx
