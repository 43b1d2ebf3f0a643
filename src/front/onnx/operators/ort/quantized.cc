// Operators on bytes that ONNX Runtime's quantizer writes.
#include "front/onnx/operators/scales.h"
#include "front/operators/movement.h"
#include "front/operators/products.h"
#include "front/operators/quantization.h"
#include "front/operators/reductions.h"
#include "program/limits.h"

namespace tw::onnx {
namespace {

Buffer real_of(Builder& b, const Buffer& x, const Buffer& scale,
               const std::optional<Buffer>& zero) {
  return dequantized(b, DType::f32, x, single(b, scale),
                     zero ? std::optional<Piece>(single(b, *zero)) : std::nullopt);
}

/// The input of that name, by its "_scale" and "_zero_point".
Buffer real_input(Builder& b, const Call& call, const std::string& name) {
  return real_of(b, call[name], call[name + "_scale"], zero_point(b, call, name + "_zero_point"));
}

/// By "y_scale" and "y_zero_point". Without the latter it has the type of the first input.
Buffers quantized_output(Builder& b, const Call& call, const Buffer& y) {
  const std::optional<Buffer> zero = call.optional("y_zero_point");
  return {round_to_integers(b, zero ? (*zero)->dtype : call.dtype(), DType::f32, "{0} / {1}",
                            {y, single(b, call["y_scale"])},
                            zero ? std::optional(single(b, *zero)) : std::nullopt)};
}

Buffers binary_on_bytes(Builder& b, const Call& call) {
  return quantized_output(
      b, call,
      b.map(DType::f32, call.op().detail, real_input(b, call, "a"), real_input(b, call, "b")));
}

Buffers sigmoid_on_bytes(Builder& b, const Call& call) {
  return quantized_output(b, call, b.map(DType::f32, "sigmoid({})", real_input(b, call, "x")));
}

Buffers leaky_relu_on_bytes(Builder& b, const Call& call) {
  return quantized_output(b, call,
                          b.map(DType::f32, "{0} if {0} >= 0 else {1} * {0}",
                                real_input(b, call, "x"), call.real("alpha")));
}

Buffers where_on_bytes(Builder& b, const Call& call) {
  return quantized_output(b, call,
                          b.map(DType::f32, "{1} if {0} else {2}", call["condition"],
                                real_input(b, call, "a"), real_input(b, call, "b")));
}

Buffers softmax_on_bytes(Builder& b, const Call& call) {
  const size_t rank = rank_of(call["x"]);
  const size_t axis = call.axis("axis", rank);
  const Axes axes = axes_between(axis, call.integer("opset") < 13 ? rank : axis + 1);
  return quantized_output(b, call, softmax(b, DType::f32, real_input(b, call, "x"), axes));
}

/// The detail names the pool of floats.
Buffers pool_on_bytes(Builder& b, const Call& call) {
  const size_t rank = rank_of(call.of_rank("x", 3, kMaxRank));
  const bool is_last = call.flag("channels_last");
  Buffer x = real_input(b, call, "x");
  if (is_last) x = transpose(b, x, Axes{0, rank - 1} + axes_between(1, rank - 1));
  const Buffer y = find_operator(call.op().detail)->convert.to_tensors(b, call.with("x", x))[0];
  return quantized_output(b, call,
                          is_last ? transpose(b, y, Axes{0} + axes_between(2, rank) + Axes{1}) : y);
}

Buffers concatenate_bytes(Builder& b, const Call& call) {
  const Buffers given = call.inputs();
  if (given.size() % 3 != 2) fail("each part needs a scale and a zero point");
  Buffers parts;
  for (size_t i = 2; i < given.size(); i += 3) {
    if (size_of(given[i]->dtype) != 1 || given[i + 1]->dtype != DType::f32)
      fail("each part must be bytes, with a scale of f32");
    parts.push_back(real_of(b, given[i], given[i + 1], given[i + 2]));
  }
  return quantized_output(b, call, concatenate(b, parts, call.axis("axis", rank_of(parts[0]))));
}

Buffer biased(Builder& b, const Call& call, const Buffer& y) {
  if (call.has("bias")) b.require_stretches({call["bias"]}, b.shape(y));
  return b.cast(call["b_scale"]->dtype,
                call.has("bias") ? b.map(DType::f32, "{} + f32({})", y, call["bias"]) : y);
}

Factor weights_of(Builder& b, const Call& call, const Buffer& matrix) {
  const std::optional<Buffer> zero = zero_point(b, call, "b_zero_point");
  return {matrix, zero ? std::optional(for_matrix(b, *zero, false)) : std::nullopt};
}

Buffers matmul_to_floats(Builder& b, const Call& call) {
  return {biased(b, call, scaled_sums(b, call, integer_matrix_product(b, call), call["a_scale"]))};
}

Buffers dynamic_matmul(Builder& b, const Call& call) {
  const Buffers a = quantized_over_range(b, call["a"]);
  const Buffer sums =
      matrix_product(b, DType::i32, {a[0], Aligned{a[2]}}, weights_of(b, call, call["b"]));
  return {biased(b, call, scaled_sums(b, call, sums, a[1]))};
}

Buffers gemm_on_bytes(Builder& b, const Call& call) {
  const auto matrix = [&](std::string_view name, std::string_view swaps) {
    return call.flag(swaps) ? transpose(b, call.of_rank(name, 2), {1, 0}) : call.of_rank(name, 2);
  };
  Buffer sums = integer_matrix_product(
      b, call.with("a", matrix("a", "transA")).with("b", matrix("b", "transB")));
  if (call.has("c")) {
    b.require_stretches({call["c"]}, b.shape(sums));
    sums = b.map(DType::i32, "{} + i32({})", sums, call["c"]);
  }
  const Buffer scale = b.map(DType::f32, "{} * {}", call["a_scale"], call.real("alpha"));
  const Buffer y = scaled_sums(b, call, sums, scale);
  return call.has("y_scale") ? quantized_output(b, call, y) : Buffers{y};
}

Buffers lstm_on_bytes(Builder& b, const Call& call) {
  const auto weights = [&](const std::string& name) {
    const Buffer bytes = transpose(b, call.of_rank(name, 3), {0, 2, 1});
    return dequantized(b, call.dtype(), bytes, {call.of_rank(name + "_scale", 1, 2), 0},
                       Aligned{call.of_rank(name + "_zero_point", 1, 2), 0});
  };
  return find_operator("LSTM")->convert.to_tensors(
      b, call.with("w", weights("w")).with("r", weights("r")));
}

constexpr std::string_view kUnaryInputs = "x:Q x_scale:F x_zero_point:Q? y_scale:F y_zero_point:Q?";
constexpr std::string_view kBinaryInputs =
    "a:Q a_scale:F a_zero_point:Q? b:Q b_scale:F b_zero_point:Q? y_scale:F y_zero_point:Q?";

constexpr Operator kQuantizedOperators[] = {
    {"com.microsoft.DynamicQuantizeLSTM", 1,
     "x:F w:Q r:Q bias:F? lengths:I? initial_h:F? initial_c:F? peepholes:F? w_scale:F "
     "w_zero_point:Q r_scale:F r_zero_point:Q",
     "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "
     "hidden_size input_forget=0",
     lstm_on_bytes, "iofc", "y y_h y_c", "Only its weights are quantized."},
    {"com.microsoft.DynamicQuantizeMatMul", 1, "a:F b:Q b_scale:F b_zero_point:Q? bias:F?", "",
     dynamic_matmul},
    {"com.microsoft.MatMulIntegerToFloat", 1,
     "a:Q b:R a_scale:F b_scale:F a_zero_point:Q? b_zero_point:R? bias:F?", "", matmul_to_floats},
    {"com.microsoft.QGemm", 1,
     "a:Q a_scale:F a_zero_point:Q b:R b_scale:F b_zero_point:R c:I? y_scale:F? y_zero_point:S?",
     "alpha=1 transA=0 transB=0", gemm_on_bytes},
    {"com.microsoft.QLinearAdd", 1, kBinaryInputs, "", binary_on_bytes, "{} + {}"},
    {"com.microsoft.QLinearAveragePool", 1, kUnaryInputs,
     "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode=0 channels_last=0 count_include_pad=0 "
     "kernel_shape pads strides",
     pool_on_bytes, "AveragePool"},
    {"com.microsoft.QLinearConcat", 1, "y_scale:F y_zero_point:Q parts:V*", "axis",
     concatenate_bytes},
    {"com.microsoft.QLinearGlobalAveragePool", 1, kUnaryInputs, "channels_last=0", pool_on_bytes,
     "GlobalAveragePool"},
    {"com.microsoft.QLinearLeakyRelu", 1, kUnaryInputs, "alpha=0.01", leaky_relu_on_bytes},
    {"com.microsoft.QLinearMul", 1, kBinaryInputs, "", binary_on_bytes, "{} * {}"},
    {"com.microsoft.QLinearSigmoid", 1, kUnaryInputs, "", sigmoid_on_bytes},
    {"com.microsoft.QLinearSoftmax", 1, kUnaryInputs, "axis=-1 opset", softmax_on_bytes},
    {"com.microsoft.QLinearWhere", 1,
     "condition:B a:Q a_scale:F a_zero_point:Q b:Q b_scale:F b_zero_point:Q y_scale:F "
     "y_zero_point:Q",
     "", where_on_bytes},
};

}  // namespace

Operators ort_quantized_operators() { return kQuantizedOperators; }

}  // namespace tw::onnx
