// Operators whose results are as long as the data makes them.
#include "front/onnx/call.h"
#include "front/operators/movement.h"
#include "front/operators/selection.h"

namespace tw::onnx {
namespace {

Buffer picked_along(Builder& b, const Buffer& x, size_t axis, const Buffer& positions) {
  return view_along(b, x, axis, b.extent(positions, 0), read(positions, {index(axis)}));
}

/// The input and its "axis", or else all its elements as one axis.
std::pair<Buffer, size_t> along_axis(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  if (call.has("axis")) return {x, call.axis("axis", rank_of(x))};
  return {b.reshape(x, {b.count(x)}), 0};
}

Buffers non_zero(Builder& b, const Call& call) {
  // A scalar counts as a vector, as in ONNX Runtime.
  const Dims shape = rank_of(call["x"]) > 0 ? b.shape(call["x"]) : Dims{1};
  const Buffer positions = true_positions(b, call["x"]);
  std::string formula;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    formula += unravelled(read(positions, {index(1)}), shape, axis);
    if (axis + 1 < shape.size()) formula += text(" if i0 == {} else ", axis);
  }
  return {b.define(DType::i64, {shape.size(), b.extent(positions, 0)}, formula)};
}

Buffers compress(Builder& b, const Call& call) {
  const auto [x, axis] = along_axis(b, call);
  const Buffer condition = call.of_rank("condition", 1);
  const Expr length = min(b.extent(condition, 0), b.extent(x, axis));
  return {picked_along(b, x, axis, true_positions(b, slice(b, condition, 0, 0, length)))};
}

Buffers unique(Builder& b, const Call& call) {
  const auto [x, axis] = along_axis(b, call);
  const Buffer moved =
      transpose(b, x, Axes{axis} + axes_between(0, axis) + axes_between(axis + 1, rank_of(x)));
  const Buffer rows = b.reshape(moved, {b.extent(moved, 0), b.count(moved, 1, rank_of(x))});
  const auto [firsts, inverse, counts] = distinct_rows(b, rows, call.flag("sorted"));
  return {picked_along(b, x, axis, firsts), firsts, inverse, counts};
}

Buffers suppress(Builder& b, const Call& call) {
  const Buffer scores = call.of_rank("scores", 3);
  const Buffer boxes = call.of_shape("boxes", {b.extent(scores, 0), b.extent(scores, 2), 4});
  const auto given = [&](std::string_view name, DType type) -> std::optional<std::string> {
    if (!call.has(name)) return std::nullopt;
    return text("{}({})", type, b.scalar(call[name]));
  };
  return {unsuppressed(b, boxes, scores,
                       {given("max_output_boxes_per_class", DType::i64).value_or("0"),
                        given("iou_threshold", DType::f32).value_or("0"),
                        given("score_threshold", DType::f32), call.flag("center_point_box")})};
}

constexpr Operator kSelectionOperators[] = {
    {"Compress", 9, "x:T condition:B", "axis", compress},
    {"NonMaxSuppression", 10,
     "boxes:F scores:F max_output_boxes_per_class:I? iou_threshold:G? score_threshold:G?",
     "center_point_box=0", suppress},
    {"NonZero", 9, "x:T", "", non_zero},
    {"Unique", 11, "x:T", "axis sorted=1", unique, "", "y indices inverse_indices counts",
     "NaNs count as one value, the largest."},
};

}  // namespace

Operators selection_operators() { return kSelectionOperators; }

}  // namespace tw::onnx
