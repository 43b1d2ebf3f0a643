// Reductions over axes, running totals and losses.
#include "front/operators/reductions.h"

#include "front/onnx/call.h"
#include "front/operators/functions.h"
#include "front/operators/products.h"
#include "program/limits.h"

namespace tw::onnx {
namespace {

Reduction reduction_of(const Call& call, std::string_view reducer, std::string_view term = "{0}") {
  const size_t rank = rank_of(call["x"]);
  Axes axes = call.axes("axes", rank);
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = axes_between(0, rank);
  return {reducer, axes, call.flag("keepdims"), term};
}

/// In a type that can be summed.
Buffer summable(Builder& b, const Buffer& x) { return b.computed_in(sum_type(x->dtype), x); }
/// As floats.
Buffer real(Builder& b, const Buffer& x) { return is_float(x->dtype) ? x : b.cast(DType::f64, x); }

Buffers extreme(Builder& b, const Call& call) {
  return {reduce(b, call.dtype(), call["x"], reduction_of(call, call.op().detail))};
}

/// The operator's detail is the pattern of a term.
Buffers accumulate(Builder& b, const Call& call) {
  const std::string_view reducer = call.op().name == "ReduceProd" ? "prod" : "sum";
  const Reduction how = reduction_of(call, reducer, call.op().detail);
  const Buffer x = summable(b, call["x"]);
  return {b.cast(call.dtype(), reduce(b, x->dtype, x, how))};
}

Buffers mean(Builder& b, const Call& call) {
  const Reduction how = reduction_of(call, "sum");
  if (is_float(call.dtype())) return {ops::mean(b, call.dtype(), call["x"], how)};
  const Buffer x = summable(b, call["x"]);
  const Buffer count = b.define(x->dtype, {}, "{}", count_over(b, x, how.axes));
  return {b.cast(call.dtype(), truncated_quotient(b, reduce(b, x->dtype, x, how), count))};
}

Buffers function_of_sum(Builder& b, const Call& call, std::string_view term,
                        std::string_view outer) {
  const Buffer x = real(b, call["x"]);
  const Buffer total = reduce(b, arithmetic_type(x->dtype), x, reduction_of(call, "sum", term));
  return {b.cast(call.dtype(), b.map(x->dtype, outer, total))};
}

Buffers norm(Builder& b, const Call& call) {
  return function_of_sum(b, call, "{0} * {0}", "sqrt({})");
}
Buffers log_sum(Builder& b, const Call& call) { return function_of_sum(b, call, "{0}", "log({})"); }

Buffers log_sum_exp(Builder& b, const Call& call) {
  const Buffer x = real(b, call["x"]);
  const DType wide = arithmetic_type(x->dtype);
  const Reduction how = reduction_of(call, "sum");
  const Buffer peak = reduce(b, wide, x, {"max", how.axes});
  const Buffer shift = b.map(wide, "0 if abs({0}) == inf else {0}", peak);
  const Buffer total = reduce(b, wide, b.map(wide, "exp({} - {})", x, shift), how);
  const Buffer result = b.map(x->dtype, "log({}) + {}", total, b.reshape(shift, b.shape(total)));
  return {b.cast(call.dtype(), result)};
}

Buffers position(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const size_t axis = call.axis("axis", rank_of(x));
  const Reduction how = {call.op().detail, {axis}, call.flag("keepdims")};
  if (is_const(b.extent(x, axis), 0)) fail("the axis is empty");
  if (!call.flag("select_last_index")) return {reduce(b, DType::i64, x, how)};
  const Buffer from_end = reduce(b, DType::i64, reversed(b, x, axis), how);
  return {b.map(DType::i64, "{} - {}", b.extent(x, axis) - 1, from_end)};
}

Buffers cumulative(Builder& b, const Call& call) {
  const bool is_sum = call.op().name == "CumSum";
  Buffer x = call["x"];
  const size_t axis = call.axis("axis", rank_of(x));
  if (call.flag("reverse")) x = reversed(b, x, axis);
  if (call.flag("exclusive")) {
    std::vector<Padding> shift(rank_of(x));
    shift[axis] = {1, -1};
    x = pad(b, x, shift, is_sum ? 0 : 1);
  }
  x = scan(b, x, axis, is_sum ? "{} + {}" : "{} * {}");
  return {b.cast(call.dtype(), call.flag("reverse") ? reversed(b, x, axis) : x)};
}

Buffers log_cumulative_sum_exp(Builder& b, const Call& call) {
  // Equal infinities have no difference.
  const Buffer running = scan(b, call["x"], call.axis("axis", rank_of(call["x"])),
                              "max({0}, {1}) + log1p(1 if {0} == {1} else exp(-abs({0} - {1})))");
  return {b.cast(call.dtype(), running)};
}

Buffer negative_likelihood(Builder& b, const Call& call, const Buffer& logarithms) {
  const DType type = call.dtype();
  const DType wide = arithmetic_type(type);
  const Dims own = b.shape(logarithms);
  const Dims shape = Dims{own[0]} + part(own, 2, own.size());
  const Buffer target = call.of_shape("target", shape);
  const std::string label = text("i64({})", read(target, indices(shape.size())));
  std::vector<std::string> counts;
  if (call.has("ignore_index"))
    counts.push_back(text("{} != {}", label, call.extent("ignore_index")));
  const std::string weight =
      call.has("weight") ? read(call.of_shape("weight", {own[1]}), {label}) : "1.0";
  const std::string chosen = read(logarithms, Pieces{index(0), label} + indices(1, shape.size()));
  const Buffer loss = b.define(wide, shape, guarded(text("-{} * {}", chosen, weight), counts, 0));
  if (call.word("reduction") == "none") return b.cast(type, loss);
  const Reduction all = {"sum", axes_between(0, shape.size()), false};
  if (call.word("reduction") == "sum") return reduce(b, type, loss, all);
  const Buffer weights = b.define(wide, shape, guarded(weight, counts, 0));
  const Buffer total = reduce(b, wide, loss, all);
  return b.map(type, "{} / {}", total, reduce(b, wide, weights, all));
}

Buffers likelihood_loss(Builder& b, const Call& call) {
  return {negative_likelihood(b, call, call.of_rank("x", 2, kMaxRank))};
}

Buffers cross_entropy_loss(Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 2, kMaxRank);
  const Buffer logarithms = log_softmax(b, arithmetic_type(call.dtype()), x, {1});
  return {negative_likelihood(b, call, logarithms), b.cast(call.dtype(), logarithms)};
}

constexpr std::string_view kNumbers = "x:N #axes:I?@18..";
constexpr std::string_view kAny = "x:T #axes:I?@18..";
constexpr std::string_view kAttributes = "axes@..17 keepdims=1 noop_with_empty_axes=0@18..";
constexpr std::string_view kPositionAttributes = "axis=0 keepdims=1 select_last_index=0@12..";
constexpr std::string_view kLossInputs = "x:F target:I weight:F?";
constexpr std::string_view kLossAttributes = "ignore_index reduction=mean|sum|none";

constexpr Operator kReductionOperators[] = {
    {"ArgMax", 1, "x:N", kPositionAttributes, position, "argmax"},
    {"ArgMin", 1, "x:N", kPositionAttributes, position, "argmin"},
    {"CumProd", 26, "x:N #axis:I", "exclusive=0 reverse=0", cumulative},
    {"CumSum", 11, "x:N #axis:I", "exclusive=0 reverse=0", cumulative},
    {"LogCumSumExp", 29, "x:F", "axis=0", log_cumulative_sum_exp},
    {"NegativeLogLikelihoodLoss", 12, kLossInputs, kLossAttributes, likelihood_loss},
    {"ReduceL1", 1, kNumbers, kAttributes, accumulate, "abs({0})"},
    {"ReduceL2", 1, kNumbers, kAttributes, norm},
    {"ReduceLogSum", 1, kNumbers, kAttributes, log_sum},
    {"ReduceLogSumExp", 1, kNumbers, kAttributes, log_sum_exp},
    {"ReduceMax", 1, kAny, kAttributes, extreme, "max"},
    {"ReduceMean", 1, kNumbers, kAttributes, mean},
    {"ReduceMin", 1, kAny, kAttributes, extreme, "min"},
    {"ReduceProd", 1, kNumbers, kAttributes, accumulate, "{0}"},
    {"ReduceSum", 1, "x:N #axes:I?@13..", "axes@..12 keepdims=1 noop_with_empty_axes=0@13..",
     accumulate, "{0}"},
    {"ReduceSumSquare", 1, kNumbers, kAttributes, accumulate, "{0} * {0}"},
    {"SoftmaxCrossEntropyLoss", 12, kLossInputs, kLossAttributes, cross_entropy_loss, "",
     "loss log_prob"},
};

}  // namespace

Operators reduction_operators() { return kReductionOperators; }

}  // namespace tw::onnx
