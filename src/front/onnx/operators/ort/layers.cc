// Norms, activations and products that ONNX Runtime's optimizer has fused with their neighbours.
#include "front/onnx/call.h"
#include "front/operators/functions.h"
#include "front/operators/movement.h"
#include "front/operators/products.h"
#include "front/operators/reductions.h"
#include "program/limits.h"

namespace tw::onnx {
namespace {

/// In the arithmetic type of `x`.
Buffer plus_bias(Builder& b, const Call& call, const Buffer& x) {
  if (!call.has("bias")) return x;
  b.require_stretches({call["bias"]}, b.shape(x));
  return b.map(arithmetic_type(x->dtype), "{} + {}", x, call["bias"]);
}

/// The norm of `x`, its mean and the inverse of its deviation. Unless it is `centered`, the mean is
/// taken to be 0.
Buffers normalized(Builder& b, const Call& call, const Buffer& x, const Axes& axes, bool centered) {
  const DType wide = arithmetic_type(x->dtype);
  Moments found;
  if (centered) {
    found = moments(b, x, axes);
  } else {
    found.variance = mean(b, wide, x, {"sum", axes, true, "{0} * {0}"});
    found.mean = b.define(wide, b.shape(found.variance), "0");
    found.centered = x;
  }
  const Buffer gamma = call["gamma"];
  const Buffer deviation = b.map(wide, "sqrt({} + {})", found.variance, call.real("epsilon"));
  b.require_stretches({gamma}, b.shape(x));
  Buffer y = b.map(wide, "{} / {} * {}", found.centered, deviation, b.computed_in(wide, gamma));
  if (call.has("beta")) y = b.map(wide, "{} + {}", y, call.of_shape("beta", b.shape(gamma)));
  return {b.cast(gamma->dtype, y), b.cast(DType::f32, found.mean),
          b.map(DType::f32, "f32(1 / {})", deviation)};
}

Buffers simplified_norm(Builder& b, const Call& call) {
  const size_t rank = rank_of(call["x"]);
  const Buffers all =
      normalized(b, call, call["x"], axes_between(call.axis("axis", rank), rank), false);
  return {all[0], all[2]};
}

Buffers skip_norm(Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 1, kMaxRank);
  b.require_stretches({call["skip"]}, b.shape(x));
  const Buffer sum =
      plus_bias(b, call, b.map(arithmetic_type(x->dtype), "{} + {}", x, call["skip"]));
  return normalized(b, call, sum, {rank_of(x) - 1}, call.op().detail == "centered") +
         Buffers{b.cast(x->dtype, sum)};
}

Buffers embedding_norm(Builder& b, const Call& call) {
  const Buffer ids = call.of_rank("ids", 2);
  const Buffer words = call.of_rank("words", 2);
  const Dims shape = b.shape(ids) + Dims{b.extent(words, 1)};
  const auto row = [&](std::string_view name, const Piece& position) {
    const Buffer table = call.of_rank(name, 2);
    b.require(eq(b.extent(table, 1), shape[2]), "'{}' must have {} columns", name, shape[2]);
    return read(table, {position, index(2)});
  };
  const auto chosen = [&](std::string_view name) {
    const Buffer given = call.of_rank(name, 2);
    b.require_stretches({given}, b.shape(ids));
    return b.stretched({given}, b.shape(ids), indices(2));
  };
  if (!call.has("position_ids")) {
    b.require(le(shape[1], b.extent(call.of_rank("positions", 2), 0)),
              "there are more tokens, {}, than rows of 'positions'", shape[1]);
  }
  std::string formula =
      row("words", chosen("ids")) + " + " +
      row("positions", call.has("position_ids") ? Piece(chosen("position_ids")) : index(1));
  if (call.has("segments")) formula += " + " + row("segments", chosen("segment_ids"));
  const Buffer sum = b.define(arithmetic_type(words->dtype), shape, formula);
  const Buffer lengths = call.has("mask")
                             ? reduce(b, DType::i32, call.of_shape("mask", b.shape(ids)),
                                      {"sum", {1}, false, "i32({0} == 1)"})
                             : b.define(DType::i32, {shape[0]}, "0");
  return {normalized(b, call, sum, {2}, true)[0], lengths, b.cast(words->dtype, sum)};
}

Buffers exact_gelu(Builder& b, const Call& call) {
  return {b.map(call.dtype(), "gelu({})", plus_bias(b, call, call["x"]))};
}

Buffers fast_gelu(Builder& b, const Call& call) {
  return {gelu_by_tanh(b, call.dtype(), plus_bias(b, call, call["x"]))};
}

Buffers quick_gelu(Builder& b, const Call& call) {
  return {b.map(call.dtype(), "{0} * sigmoid({1} * {0})", call["x"], call.real("alpha"))};
}

Buffers fused_matmul(Builder& b, const Call& call) {
  const auto operand = [&](std::string_view name, std::string_view moves_first_axis) {
    Buffer x = call[name];
    const size_t rank = rank_of(x);
    if (!call.flag(moves_first_axis) || rank < 3) return x;
    return transpose(b, x, axes_between(1, rank - 1) + Axes{0, rank - 1});
  };
  const Buffer left = operand("a", "transBatchA");
  const Buffer right = operand("b", "transBatchB");
  const Buffer y = matrix_product(b, arithmetic_type(call.dtype()), {left}, {right},
                                  call.flag("transA") && rank_of(left) > 1,
                                  call.flag("transB") && rank_of(right) > 1);
  const double alpha = call.real("alpha");
  return {alpha == 1 ? b.cast(call.dtype(), y) : b.map(call.dtype(), "{} * {}", y, alpha)};
}

constexpr std::string_view kSkipOutputs = "y mean inverse_deviation sum";

constexpr Operator kLayerOperators[] = {
    {"SimplifiedLayerNormalization", 1, "x:F gamma:G", "axis=-1 epsilon=1e-5 stash_type:type",
     simplified_norm, "", "y inverse_deviation", "ONNX Runtime's, though it has no domain."},
    {"com.microsoft.BiasGelu", 1, "x:F bias:F", "", exact_gelu},
    {"com.microsoft.EmbedLayerNormalization", 1,
     "ids:I segment_ids:I? words:F positions:F segments:F? gamma:F beta:F mask:I? position_ids:I?",
     "epsilon=1e-12 mask_index_type", embedding_norm, "", "y lengths sum"},
    {"com.microsoft.FastGelu", 1, "x:F bias:F?", "", fast_gelu},
    {"com.microsoft.FusedMatMul", 1, "a:F b:F",
     "alpha=1 transA=0 transB=0 transBatchA=0 transBatchB=0", fused_matmul},
    {"com.microsoft.Gelu", 1, "x:F", "", exact_gelu},
    {"com.microsoft.QuickGelu", 1, "x:F", "alpha=1.702", quick_gelu},
    {"com.microsoft.SkipLayerNormalization", 1, "x:F skip:F gamma:F beta:F? bias:F?",
     "epsilon=1e-12", skip_norm, "centered", kSkipOutputs},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 1, "x:F skip:F gamma:F bias:F?",
     "epsilon=1e-12", skip_norm, "", kSkipOutputs},
};

}  // namespace

Operators ort_layer_operators() { return kLayerOperators; }

}  // namespace tw::onnx
