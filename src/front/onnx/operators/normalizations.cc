// Normalisations and softmaxes.
#include "front/onnx/call.h"
#include "front/operators/reductions.h"
#include "front/operators/windows.h"
#include "program/limits.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

/// Before opset 13, all the axes from "axis" on count as one.
Axes softmax_axes(const Call& call) {
  const size_t rank = rank_of(call["x"]);
  const size_t axis = call.axis("axis", rank);
  return axes_between(axis, call.opset() < 13 ? rank : axis + 1);
}

template <Buffer (*Function)(Builder&, DType, const Buffer&, const Axes&)>
Buffers over_softmax_axes(Builder& b, const Call& call) {
  return {Function(b, call.dtype(), call["x"], softmax_axes(call))};
}

Buffers hardmax(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const Axes axes = softmax_axes(call);
  const Dims shape = b.shape(x);
  if (is_const(b.count(x), 0)) return {x};
  const Buffer merged = b.reshape(x, part(shape, 0, axes[0]) + Dims{count_over(b, x, axes)} +
                                         part(shape, axes.back() + 1, shape.size()));
  const Buffer best = reduce(b, DType::i64, merged, {"argmax", {axes[0]}});
  const Buffer hot =
      b.map(call.dtype(), "1.0 if {1} == {2} else 0.0", merged, best, index(axes[0]));
  return {b.reshape(hot, shape)};
}

/// The input, in the wider of its own arithmetic type and the one that "stash_type" asks for.
Buffer stashed(Builder& b, const Call& call) {
  return call.type("stash_type", DType::f32) == DType::f64 ? b.cast(DType::f64, call["x"])
                                                           : call["x"];
}

/// `x * scale + bias`, as `type`.
Buffer affine(Builder& b, DType type, Buffer x, Aligned scale, std::optional<Aligned> bias) {
  const DType wide = arithmetic_type(type);
  x = b.computed_in(wide, x);
  scale.value = b.computed_in(wide, scale.value);
  b.require_stretches(scale, b.shape(x));
  Buffer scaled = b.map(bias ? wide : type, "{} * {}", x, scale);
  if (!bias) return scaled;
  bias->value = b.computed_in(wide, bias->value);
  b.require_stretches(*bias, b.shape(x));
  return b.map(type, "{} + {}", scaled, *bias);
}

struct Standardized {
  Buffer value;
  Buffer mean;
  Buffer deviation;
};

Standardized standardize(Builder& b, const Call& call, const Buffer& x, const Axes& axes) {
  const DType wide = arithmetic_type(x->dtype);
  const Moments found = moments(b, x, axes);
  const Buffer deviation = b.map(wide, "sqrt({} + {})", found.variance, call.real("epsilon"));
  return {b.map(wide, "{} / {}", found.centered, deviation), found.mean, deviation};
}

Axes trailing_axes(const Call& call) {
  const size_t rank = rank_of(call["x"]);
  return axes_between(call.axis("axis", rank), rank);
}

Buffers layer_norm(Builder& b, const Call& call) {
  const Standardized result = standardize(b, call, stashed(b, call), trailing_axes(call));
  std::optional<Aligned> bias;
  if (call.has("bias")) bias = {call["bias"]};
  const Buffer y = affine(b, call.dtype(), result.value, {call["scale"]}, bias);
  if (call.output_count() <= 1) return {y};
  const DType stash = call.type("stash_type", DType::f32);
  const Buffer inverse = b.map(result.deviation->dtype, "1 / {}", result.deviation);
  return {y, b.cast(stash, result.mean), b.cast(stash, inverse)};
}

Buffers rms_norm(Builder& b, const Call& call) {
  const Buffer x = stashed(b, call);
  const DType wide = arithmetic_type(x->dtype);
  const Buffer square = mean(b, wide, x, {"sum", trailing_axes(call), true, "{0} * {0}"});
  const Buffer root = b.map(wide, "sqrt({} + {})", square, call.real("epsilon"));
  return {affine(b, call["scale"]->dtype, b.map(wide, "{} / {}", x, root), {call["scale"]}, {})};
}

Buffer scale_channels(Builder& b, const Call& call, const Buffer& x) {
  const Aligned scale = {call.of_shape("scale", {b.extent(x, 1)}), 1};
  const Aligned bias = {call.of_shape("bias", {b.extent(x, 1)}), 1};
  return affine(b, call.dtype(), x, scale, bias);
}

Buffers instance_norm(Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 2, kMaxRank);
  return {scale_channels(b, call, standardize(b, call, x, axes_between(2, rank_of(x))).value)};
}

Buffers group_norm(Builder& b, const Call& call) {
  const Buffer x = stashed(b, call);
  b.require_rank(x, 2, kMaxRank, "the input");
  const Dims shape = b.shape(x);
  const Expr groups = call.extent("num_groups");
  const Expr channels = b.divided(shape[1], groups, "the number of channels");
  const Buffer grouped = b.reshape(x, {shape[0], groups, channels * b.count(x, 2, shape.size())});
  const Buffer standard = standardize(b, call, grouped, {2}).value;
  // At first there was a scale for each group, not for each channel.
  if (call.opset() < 21) return {b.reshape(scale_channels(b, call, standard), shape)};
  return {scale_channels(b, call, b.reshape(standard, shape))};
}

Buffers batch_norm(Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 1, kMaxRank);
  const size_t rank = rank_of(x);
  const DType wide = arithmetic_type(call.dtype());
  const bool is_per_element = call.opset() < 9 && !call.flag("spatial");
  const Dims shape = rank == 1 ? Dims{1} : part(b.shape(x), 1, is_per_element ? rank : 2);
  const auto parameter = [&](std::string_view name) {
    return b.computed_in(wide, call.of_shape(name, shape));
  };
  Buffer center = parameter("mean");
  Buffer variance = parameter("variance");
  Buffers results = {x};
  if (call.flag("training_mode")) {
    const Moments found =
        moments(b, x, filtered(axes_between(0, rank), [](size_t axis) { return axis != 1; }));
    const auto update = [&](Buffer& running, Buffer current) {
      current = b.reshape(current, shape);
      const Buffer next =
          b.map(wide, "{0} * {2} + {1} * (1 - {2})", running, current, call.real("momentum"));
      results.push_back(b.cast(call["mean"]->dtype, next));
      running = current;
    };
    update(center, found.mean);
    update(variance, found.variance);
  }
  const Buffer deviation = b.map(wide, "sqrt({} + {})", variance, call.real("epsilon"));
  const size_t axis = rank == 1 ? 0 : 1;
  results[0] = b.map(call.dtype(), "({} - {}) / {} * {} + {}", x, Aligned{center, axis},
                     Aligned{deviation, axis}, Aligned{parameter("scale"), axis},
                     Aligned{parameter("bias"), axis});
  return results;
}

Buffers mean_variance_norm(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  if (!call.has("axes")) b.require_rank(x, 4, kMaxRank, "the input");
  const Axes axes = call.has("axes") ? call.axes("axes", rank_of(x)) : Axes{0, 2, 3};
  const Moments found = moments(b, x, axes.empty() ? axes_between(0, rank_of(x)) : axes);
  const Buffer deviation = b.map(found.variance->dtype, "sqrt({}) + {}", found.variance,
                                 call.has("epsilon") ? call.real("epsilon") : 1e-9);
  return {b.map(call.dtype(), "{} / {}", found.centered, deviation)};
}

Buffers lp_norm(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const DType wide = arithmetic_type(call.dtype());
  const Axes axes = {call.axis("axis", rank_of(x))};
  const int64_t p = call.integer("p");
  if (p != 1 && p != 2) fail("'p' is {}, but must be 1 or 2", p);
  // Scaled first, so that the sum neither overflows nor vanishes. A power of 2 changes no digit.
  const double limit = wide == DType::f64 ? 0x1p400 : 0x1p40;
  const double step = wide == DType::f64 ? 0x1p600 : 0x1p90;
  const Buffer peak = reduce(b, wide, x, {"max", axes, true, "abs({0})"});
  const Buffer factor = b.map(wide, "{1} if {0} > {2} else {3} if {0} < {4} else 1", peak, 1 / step,
                              limit, step, 1 / limit);
  Buffer scaled = b.map(wide, "{} * {}", x, factor);
  Buffer norm = reduce(b, wide, scaled, {"sum", axes, true, p == 1 ? "abs({0})" : "{0} * {0}"});
  if (p == 2) norm = b.map(wide, "sqrt({})", norm);
  return {b.map(call.dtype(), "0 if {1} == 0 else {0} / {1}", scaled, norm)};
}

Buffers local_response_norm(Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 2, kMaxRank);
  const int64_t size = call.integer("size");
  if (size < 1) fail("'size' is {}", size);
  Windows windows = mapped(part(b.shape(x), 1, rank_of(x)),
                           [](const Expr& extent) { return Window{.taps = 1, .places = extent}; });
  windows[0].taps = size;
  windows[0].padding = {(size - 1) / 2, size / 2};
  const Buffer squares = pool(b, arithmetic_type(call.dtype()), x, windows, "sum", 0, "{0} * {0}");
  return {b.map(call.dtype(), "{} / ({} + {} * {}) ** {}", x, call.real("bias"),
                call.real("alpha") / static_cast<double>(size), squares, call.real("beta"))};
}

constexpr std::string_view kSoftmaxAxis = "axis=1@..12 axis=-1@13..";

constexpr Operator kNormalizationOperators[] = {
    {"BatchNormalization", 6, "x:F scale:G bias:G mean:H variance:H",
     "epsilon=1e-5 is_test=0@..6 momentum=0.9 spatial=1@..8 training_mode=0@14..", batch_norm, "",
     "y running_mean@14.. running_variance@14..", "Training only from opset 14."},
    {"GroupNormalization", 18, "x:F scale:F bias:F", "epsilon=1e-5 num_groups stash_type:type@21..",
     group_norm},
    {"Hardmax", 1, "x:F", kSoftmaxAxis, hardmax},
    {"InstanceNormalization", 6, "x:F scale:F bias:F", "epsilon=1e-5", instance_norm},
    {"LRN", 1, "x:F", "alpha=0.0001 beta=0.75 bias=1 size", local_response_norm},
    {"LayerNormalization", 17, "x:F scale:G bias:G?", "axis=-1 epsilon=1e-5 stash_type:type",
     layer_norm, "", "y mean inverse_deviation"},
    {"LogSoftmax", 1, "x:F", kSoftmaxAxis, over_softmax_axes<log_softmax>},
    {"LpNormalization", 1, "x:F", "axis=-1 p=2", lp_norm},
    {"MeanVarianceNormalization", 9, "x:F", "axes epsilon=1e-9@29..", mean_variance_norm},
    {"RMSNormalization", 23, "x:F scale:G", "axis=-1 epsilon=1e-5 stash_type:type", rms_norm},
    {"Softmax", 1, "x:F", kSoftmaxAxis, over_softmax_axes<softmax>},
};

}  // namespace

Operators normalization_operators() { return kNormalizationOperators; }

}  // namespace tw::onnx
