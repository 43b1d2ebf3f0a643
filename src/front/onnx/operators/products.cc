// Matrix products and convolutions.
#include "front/operators/products.h"

#include "front/onnx/operators/windows.h"
#include "program/limits.h"

namespace tw::onnx {
namespace {

Buffers matmul(Builder& b, const Call& call) {
  const DType type = call.dtype();
  return {b.cast(type, matrix_product(b, product_type(type, true), {call["a"]}, {call["b"]}))};
}

Buffers gemm(Builder& b, const Call& call) {
  const DType type = call.dtype();
  const bool takes_any_rank = call.opset() >= 29;
  const Buffer left = takes_any_rank ? call.of_rank("a", 1, kMaxRank) : call.of_rank("a", 2);
  const Buffer right = call.of_rank("b", 2);
  const double alpha = call.real("alpha");
  const double beta = call.real("beta");
  const bool adds = call.has("c") && beta != 0;
  Buffer result = matrix_product(b, product_type(type, alpha == 1 && !adds), {left}, {right},
                                 call.flag("transA"), call.flag("transB"));
  const bool scales = alpha != 1 || (adds && beta != 1);
  const DType wide = !is_float(type) && scales ? DType::f64 : sum_type(type);
  const auto scaled = [&](Buffer x, double factor) {
    x = b.computed_in(wide, x);
    return factor == 1 ? x : b.map(wide, "{} * {}", x, factor);
  };
  result = scaled(result, alpha);
  if (adds) {
    b.require_stretches({call["c"]}, b.shape(result));
    result = b.map(wide, "{} + {}", result, scaled(call["c"], beta));
  }
  return {b.cast(type, result)};
}

Buffers grouped_matmul(Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 2);
  const Buffer weights = call.of_rank("weights", 3);
  const Buffer groups = call.of_rank("groups", 2);
  const bool is_swapped = call.flag("transB");
  const Dims shape = {b.extent(x, 0), b.extent(groups, 1), b.extent(weights, is_swapped ? 1 : 2)};
  b.require_shape(x, {b.extent(groups, 0), b.extent(weights, is_swapped ? 2 : 1)}, "the input");
  const std::optional<Buffer> bias = call.optional("bias");
  const Buffer result = b.define(product_type(call.dtype(), !bias), shape,
                                 "sum({}[i0, k0] * {}[{}[i0, i1], {}] for k0 < {})", x, weights,
                                 groups, is_swapped ? "i2, k0" : "k0, i2", b.extent(x, 1));
  if (!bias) return {result};
  b.require_shape(*bias, {b.extent(weights, 0), shape[2]}, "'bias'");
  return {
      b.define(call.dtype(), shape, "{}[i0, i1, i2] + {}[{}[i0, i1], i2]", result, *bias, groups)};
}

Buffers einsum(Builder& b, const Call& call) {
  if (!call.has("equation")) fail("'equation' is missing");
  return {einstein_sum(b, call.word("equation"), call.inputs())};
}

Buffers conv(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const Buffer weights = call["w"];
  const Windows windows = sliding_windows(b, call, x, taps_of(b, call, x, weights), 1);
  const Buffer result = convolution(b, product_type(call.dtype(), !call.has("bias")), {x},
                                    {weights}, windows, call.extent("group"));
  return {with_bias(b, call, call.dtype(), result)};
}

Buffers conv_transpose(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const Buffer weights = call["w"];
  Windows windows = stated_windows(b, call, taps_of(b, call, x, weights));
  const size_t count = windows.size();
  Dims extra = call.extents("output_padding");
  if (extra.empty()) extra.assign(count, 0);
  Dims target = call.extents("output_shape");
  if (target.size() == count + 2) target = part(target, 2, target.size());
  if (extra.size() != count || (!target.empty() && target.size() != count)) {
    fail("'output_padding' and 'output_shape' must each hold {} values", count);
  }
  const std::string_view automatic = call.word("auto_pad");
  for (size_t i = 0; i < count; ++i) {
    Window& window = windows[i];
    const Expr extent = b.extent(x, i + 2);
    const Expr whole = (extent - 1) * window.stride + window.span() + extra[i];
    window.places = whole - window.padding.before - window.padding.after;
    if (target.empty() && !automatic.starts_with("SAME")) continue;
    window.places = target.empty() ? extent * window.stride : target[i];
    const Expr total = max(whole - window.places, 0);
    window.padding.before =
        b.simplified(floor_div(automatic == "SAME_UPPER" ? total : total + 1, 2));
  }
  const Buffer result = transposed_convolution(b, product_type(call.dtype(), !call.has("bias")), x,
                                               weights, windows, call.extent("group"));
  return {with_bias(b, call, call.dtype(), result)};
}

Buffers causal_conv(Builder& b, const Call& call) {
  const DType type = call.dtype();
  const Buffer x = call.of_rank("x", 3);
  const Dims shape = b.shape(x);
  Window window = stated_windows(b, call, taps_of(b, call, x, call["w"]))[0];
  window.dilation = call.has("dilation") ? call.integer("dilation") : 1;
  if (window.dilation < 1) fail("'dilation' is {}", window.dilation);
  window.places = shape[2];
  const Expr history = window.span() - 1;
  b.require_shape(call["w"], {shape[1], 1, window.taps}, "the weights' tensor");
  const std::optional<Buffer> past = call.optional("past_state");
  if (past) b.require_shape(*past, {shape[0], shape[1], history}, "'past_state'");
  const Buffer whole = past ? concatenate(b, {*past, x}, 2) : pad(b, x, {{history, 0}}, 0);
  const Buffer sums =
      convolution(b, arithmetic_type(type), {whole}, {call["w"]}, {window}, shape[1]);
  Buffer y = b.cast(type, with_bias(b, call, sums->dtype, sums));
  if (call.word("activation") != "none") y = b.map(type, "{0} * sigmoid({0})", y);
  return {y, slice(b, whole, 2, shape[2], history)};
}

constexpr Operator kProductOperators[] = {
    {"CausalConvWithState", 27, "x:F w:F bias:F? past_state:F?",
     "activation=none|silu|swish dilation=1@29..", causal_conv, "", "y present_state"},
    {"Conv", 1, "x:F w:F bias:F?", kConvolutionAttributes, conv},
    {"ConvTranspose", 1, "x:F w:F bias:F?",
     "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group=1 kernel_shape output_padding "
     "output_shape pads strides",
     conv_transpose},
    {"Einsum", 12, "x:N*", "equation", einsum},
    {"Gemm", 6, "a:N b:N c:N?", "alpha=1 beta=1 broadcast=0@..6 transA=0 transB=0", gemm},
    {"GroupedMatMul", 29, "x:F weights:F groups:I bias:F?", "transB=0", grouped_matmul},
    {"MatMul", 1, "a:N b:N", "", matmul},
};

}  // namespace

Operators product_operators() { return kProductOperators; }

}  // namespace tw::onnx
