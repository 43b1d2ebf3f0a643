// Operators that make a tensor from attributes and shapes, or pass one on.
#include <algorithm>
#include <cmath>

#include "front/onnx/call.h"

namespace tw::onnx {
namespace {

Values constant(Builder&, const Call& call) {
  Values given;
  for (const Parameter& attribute : parse_parameters(call.op().attributes)) {
    if (call.has(attribute.name)) given.push_back(call.constant(attribute.name));
  }
  if (given.size() != 1) fail("it must have exactly one value");
  return given;
}

Buffers constant_of_shape(Builder& b, const Call& call) {
  const Dims shape = call.extents("shape");
  if (!call.has("value")) return {b.define(DType::f32, shape, "0.0")};
  const Buffer value = call.constant("value").tensors[0];
  return {b.define(value->dtype, shape, b.scalar(value))};
}

Buffers shape(Builder& b, const Call& call) {
  const auto rank = static_cast<int64_t>(rank_of(call["x"]));
  const auto bound = [&](std::string_view name, int64_t fallback) {
    const int64_t stated = call.has(name) ? call.integer(name) : fallback;
    return std::clamp<int64_t>(stated < 0 ? stated + rank : stated, 0, rank);
  };
  const int64_t start = bound("start", 0);
  const Dims extents = part(b.shape(call["x"]), start, std::max(start, bound("end", rank)));
  std::string formula;
  for (size_t i = 0; i + 1 < extents.size(); ++i) {
    formula += text("{} if i0 == {} else ", extents[i], i);
  }
  return {b.define(DType::i64, {extents.size()}, "{}{}", formula,
                   extents.empty() ? 0 : extents.back())};
}

Buffers size(Builder& b, const Call& call) {
  return {b.define(DType::i64, {}, "{}", b.count(call["x"]))};
}

/// The one element of `value`, if it is a whole number of a size that indices can have.
std::optional<Expr> as_whole(Builder& b, const Buffer& value) {
  constexpr int64_t kLimit = int64_t{1} << 60;
  const Element element = b.elements(value)[0];
  if (!element.is_number()) {
    return element.denominator == 1 ? std::optional(element.symbol) : std::nullopt;
  }
  const double number = interp::to_double(element.dtype, element.number);
  if (!(std::abs(number) < kLimit) || number != std::floor(number)) return std::nullopt;
  return is_float(element.dtype) ? static_cast<int64_t>(number) : element.number.whole;
}

Buffer range_by_data(Builder& b, const Call& call) {
  const DType type = is_float(call.dtype()) ? arithmetic_type(call.dtype()) : DType::i64;
  const auto bound = [&](std::string_view name) {
    return text("{}({})", type, b.scalar(call[name]));
  };
  const std::string start = bound("start");
  const std::string delta = bound("delta");
  const std::string_view steps =
      is_float(type) ? "i64(ceil(f64({1} - {0}) / f64({2})))" : "-(({0} - {1}) // {2})";
  const Expr count = b.size_from(
      text("max({}, 0) if {} != 0 else -1", text(steps, start, bound("limit"), delta), delta),
      "the length");
  return b.cast(call.dtype(), b.define(type, {count}, "{} + {}(i0) * {}", start, type, delta));
}

Buffers range(Builder& b, const Call& call) {
  const DType type = call.dtype();
  for (const Buffer& bound : call.inputs())
    b.require(eq(b.count(bound), 1), "a bound of shape {} is not a single value", b.shape(bound));
  const auto is_known = [&](const Buffer& bound) { return b.known_elements(bound)[0].has_value(); };
  if (!all_of(call.inputs(), is_known)) return {range_by_data(b, call)};
  const std::optional<Expr> start = as_whole(b, call["start"]);
  const std::optional<Expr> limit = as_whole(b, call["limit"]);
  const std::optional<Expr> delta = as_whole(b, call["delta"]);
  if (start && limit && delta) {
    if (b.decide(eq(*delta, 0))) fail("'delta' is 0");
    const Expr count = b.decide(lt(0, *delta)) ? ceil_div(*limit - *start, *delta)
                                               : ceil_div(*start - *limit, 0 - *delta);
    return {b.define(type, {max(count, 0)}, "{}", index(0) * *delta + *start)};
  }
  if (!is_float(type)) fail("its bounds are too large");
  const DType wide = arithmetic_type(type);
  const double first = call.real("start");
  const double step = call.real("delta");
  const double count = std::ceil(round_to(wide, call.real("limit") - first) / step);
  if (!(count <= kMaxExtent)) fail("it would have {} elements", count);
  return {
      b.define(type, {static_cast<int64_t>(std::max(count, 0.0))}, "{} + i0 * {}", first, step)};
}

Buffers eye_like(Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 2);
  const DType type = call.type("dtype", call.dtype());
  return {b.define(type, b.shape(x), "{}(i1 - i0 == {})", type, call.extent("k"))};
}

Buffers one_hot(Builder& b, const Call& call) {
  const Buffer positions = b.cast(DType::i64, call["indices"]);
  const Buffer values = call.of_shape("values", {2});
  const size_t rank = rank_of(positions);
  const size_t axis = call.axis("axis", rank + 1);
  const Expr depth = call.extent("depth");
  const Dims own = b.shape(positions);
  const std::string position = read(positions, indices(axis) + indices(axis + 1, rank + 1));
  std::string is_hot = text("{} == {}", position, index(axis));
  if (call.opset() >= 11) is_hot += text(" or {} == {}", position, index(axis) - depth);
  return {b.define(values->dtype, part(own, 0, axis) + Dims{depth} + part(own, axis, rank),
                   "{0}[1] if {1} else {0}[0]", values, is_hot)};
}

Values identity(Builder&, const Call& call) { return call.values(); }

Buffers dropout(Builder& b, const Call& call) {
  if (call.flag("training_mode") && (!call.has("ratio") || call.real("ratio") != 0)) {
    fail("training is not supported");
  }
  if (!call.wants(1)) return {call["x"]};
  const DType mask = call.opset() < 10 ? call.dtype() : DType::boolean;
  return {call["x"], b.define(mask, b.shape(call["x"]), "{}(1)", mask)};
}

constexpr Operator kSourceOperators[] = {
    {"Constant", 1, "", "value value_float@12.. value_floats@12.. value_int@12.. value_ints@12..",
     constant},
    {"ConstantOfShape", 9, "$shape:I", "value", constant_of_shape},
    {"Dropout", 6, "x:F #ratio:G?@12.. #training_mode:B?@12..",
     "is_test=0@..6 ratio=0.5@..11 seed@12..", dropout, "", "y mask",
     "Not in training, unless the ratio is 0."},
    {"EyeLike", 9, "~x:T", "dtype:type k=0", eye_like},
    {"Identity", 1, "x:X", "", identity},
    {"OneHot", 9, "indices:N $depth:M values:T", "axis=-1", one_hot},
    {"Range", 11, "$start:N $limit:N $delta:N", "stash_type:type@27..", range},
    {"Shape", 1, "~x:T", "start=0@15.. end@15..", shape},
    {"Size", 1, "~x:T", "", size},
};

}  // namespace

Operators source_operators() { return kSourceOperators; }

}  // namespace tw::onnx
