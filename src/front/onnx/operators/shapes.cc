// Operators that rearrange a tensor in a way that does not depend on data.
#include "front/onnx/call.h"
#include "front/onnx/operators/computed.h"
#include "front/operators/movement.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

/// The attribute or input `axes`, or else the first `count` of them.
Axes axes_or_first(const Call& call, size_t rank, size_t count) {
  if (Axes stated = call.axes("axes", rank); !stated.empty()) return stated;
  if (count > rank) fail("it is given {} axes, but the input has rank {}", count, rank);
  return axes_between(0, count);
}

Buffers reshape(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const Pieces stated = call.amounts("shape");
  Dims shape = reshaped_extents(b, x, stated, call.flag("allowzero"));
  std::optional<size_t> inferred;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!stated[axis].index.defined()) continue;
    const bool has_own = axis < rank_of(x);
    if (has_own && b.same(shape[axis], b.extent(x, axis))) continue;
    const std::optional<bool> copies =
        call.flag("allowzero") ? false : b.truth_of(eq(shape[axis], 0));
    if (!copies) {
      // Where it is 0 it stands for the input's own extent, which must then be 0 too.
      const Expr own = has_own ? b.extent(x, axis) : 1;
      b.require(le(min(own, 1), shape[axis]), "the shape {} has a 0 that cannot be copied", shape);
    } else if (*copies) {
      if (!has_own) fail("a 0 stands for axis {}, but the input has rank {}", axis, rank_of(x));
      shape[axis] = b.extent(x, axis);
    } else if (b.decide(eq(shape[axis], -1))) {
      if (inferred) fail("the shape has more than one -1");
      inferred = axis;
      shape[axis] = 1;
    }
  }
  if (inferred) {
    b.require_valid(x->dtype, shape);
    shape[*inferred] = b.divided(b.count(x), product(shape), "the number of elements");
  }
  return {b.reshape(x, shape)};
}

Buffers flatten(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const size_t rank = rank_of(x);
  const size_t axis = std::cmp_equal(call.integer("axis"), rank) ? rank : call.axis("axis", rank);
  return {b.reshape(x, {b.count(x, 0, axis), b.count(x, axis, rank)})};
}

Buffers squeeze(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const Axes axes = call.axes("axes", rank_of(x));
  Dims shape;
  Pieces subscripts;
  for (size_t axis = 0; axis < rank_of(x); ++axis) {
    const Expr extent = b.extent(x, axis);
    if (axes.empty() ? b.decide(eq(extent, 1)) : contains(axes, axis)) {
      b.require(eq(extent, 1), "axis {} of {} is not 1", axis, b.shape(x));
      subscripts.emplace_back(0);
    } else {
      subscripts.emplace_back(index(shape.size()));
      shape.push_back(extent);
    }
  }
  return {view(b, x, shape, subscripts)};
}

Buffers unsqueeze(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  if (!call.has("axes")) fail("'axes' is missing");
  Dims shape(rank_of(x) + call.extents("axes").size(), 1);
  b.require_valid(x->dtype, shape);
  const Axes axes = call.axes("axes", shape.size());
  Pieces subscripts;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (contains(axes, axis)) continue;
    shape[axis] = b.extent(x, subscripts.size());
    subscripts.emplace_back(index(axis));
  }
  return {view(b, x, shape, subscripts)};
}

Buffers transpose(Builder& b, const Call& call) {
  const size_t rank = rank_of(call["x"]);
  Axes order = call.axes("perm", rank);
  if (order.empty()) order = mapped(axes_between(0, rank), [&](size_t i) { return rank - 1 - i; });
  if (order.size() != rank) fail("'perm' has {} axes, but the input has {}", order.size(), rank);
  return {ops::transpose(b, call["x"], order)};
}

Buffers expand(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const Pieces stated = call.amounts("shape");
  const std::optional<Dims> known = if_known(stated);
  if (!known) return {expanded_by_data(b, x, stated)};
  const Dims shape = b.broadcast(b.shape(x), *known);
  if (b.same(shape, b.shape(x))) return {x};
  return {b.define(x->dtype, shape, b.stretched({x}, shape, indices(shape.size())))};
}

Buffers tile(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const Dims repeats = call.extents("repeats");
  require_length(repeats, rank_of(x), "repeats");
  Dims shape = b.shape(x);
  Pieces subscripts = indices(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_const(repeats[axis], 1)) continue;
    subscripts[axis] = is_const(shape[axis], 1) ? 0 : floor_mod(index(axis), shape[axis]);
    shape[axis] = shape[axis] * repeats[axis];
  }
  return {view(b, x, shape, subscripts)};
}

Buffers concat(Builder& b, const Call& call) {
  return {concatenate(b, call.inputs(), call.axis("axis", rank_of(call["x"])))};
}

Buffers split(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const size_t axis = call.axis("axis", rank_of(x));
  const size_t count = call.output_count();
  const Expr extent = b.extent(x, axis);
  if (count == 0) return {};
  Dims lengths = call.extents("split");
  if (call.has("num_outputs")) {
    if (!lengths.empty()) fail("it has both 'split' and 'num_outputs'");
    b.require(eq(call.extent("num_outputs"), count), "'num_outputs' is not its number of outputs");
    for (size_t i = 0; i < count; ++i) {
      const Expr full = ceil_div(extent, count);
      lengths.push_back(min(full * (i + 1), extent) - min(full * i, extent));
    }
  } else if (lengths.empty()) {
    lengths.assign(count, b.divided(extent, count, "the extent"));
  }
  require_length(lengths, count, "split");
  Dims starts = {0};
  starts.reserve(count + 1);
  for (const Expr& length : lengths) {
    // Such a bound keeps an empty axis from being read.
    if (b.space().is_found(length))
      b.require(le(length, extent), "a part is longer than {}", extent);
    starts.push_back(b.simplified(starts.back() + length));
  }
  b.require(eq(starts.back(), extent), "the parts {} do not add up to {}", lengths, extent);
  return mapped(axes_between(0, count),
                [&](size_t i) { return ops::slice(b, x, axis, starts[i], lengths[i]); });
}

Stretch sliced(const Builder& b, const Expr& extent, const Expr& start, const Expr& end,
               int64_t step) {
  const auto within = [&](const Expr& stated, const Expr& least) {
    const Expr position = b.choose(b.indicator(lt(stated, 0)), stated + extent, stated);
    return b.simplified(min(max(position, least), step > 0 ? extent : extent - 1));
  };
  const Expr first = within(start, 0);
  const Expr span = step > 0 ? within(end, 0) - first : first - within(end, -1);
  return {first, b.simplified(max(ceil_div(span, std::abs(step)), 0))};
}

Buffers slice(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  if (!call.has("starts")) fail("'starts' is missing");
  const Pieces starts = call.amounts("starts");
  const Pieces ends = call.amounts("ends");
  Dims steps = call.extents("steps");
  if (steps.empty()) steps.assign(starts.size(), 1);
  const Axes axes = axes_or_first(call, rank_of(x), starts.size());
  require_length(starts, axes.size(), "starts");
  require_length(ends, axes.size(), "ends");
  require_length(steps, axes.size(), "steps");
  Dims shape = b.shape(x);
  Pieces subscripts = indices(shape.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr extent = shape[axes[i]];
    const int64_t step = b.fixed(steps[i], "a step");
    if (step == 0) fail("a step is 0");
    const auto [start, count] = if_known({starts[i], ends[i]})
                                    ? sliced(b, extent, starts[i].index, ends[i].index, step)
                                    : sliced_by_data(b, extent, starts[i], ends[i], step);
    shape[axes[i]] = count;
    const Expr place = index(axes[i]);
    subscripts[axes[i]] = b.proves(le(count, 1)) && step != 1 ? start
                          : step > 0                          ? place * step + start
                                                              : start - place * -step;
  }
  return {view(b, x, shape, subscripts)};
}

/// Where an element that is `position` from the start of an axis comes from.
Expr mirrored(const Builder& b, std::string_view mode, const Expr& position, const Expr& extent,
              const Padding& padding) {
  b.require(lt(0, extent), "an empty axis can be padded only with a constant");
  const Expr last = b.simplified(extent - 1);
  if (mode == "edge" || is_const(extent, 1)) return min(max(position, 0), last);
  if (mode == "wrap") return floor_mod(position, extent);
  const Expr period = b.simplified(last * 2);
  const bool reflects_once =
      b.proves(le(padding.before, last)) && b.proves(le(padding.after, last));
  const Expr folded = reflects_once ? max(position, 0 - position) : floor_mod(position, period);
  return min(folded, period - folded);
}

Buffers pad(Builder& b, const Call& call) {
  Buffer x = call["x"];
  const size_t rank = rank_of(x);
  const Axes axes = axes_or_first(call, rank, rank);
  const Pieces stated = call.amounts("pads");
  if (call.has("pads") && stated.empty()) return {x};
  require_length(stated, 2 * axes.size(), "pads");
  const std::string_view mode = call.word("mode");
  const std::string filler = call.has("value") ? text("{}({})", x->dtype, call.real("value"))
                             : call.has("constant_value") ? b.scalar(call["constant_value"])
                                                          : zero(x->dtype);
  const std::optional<Dims> amounts = if_known(stated);
  if (!amounts) return {padded_by_data(b, x, axes, stated, mode, filler)};
  std::vector<Padding> paddings(rank);
  for (size_t i = 0; i < axes.size(); ++i)
    paddings[axes[i]] = {(*amounts)[i], (*amounts)[axes.size() + i]};
  if (mode == "constant") return {ops::pad(b, x, paddings, filler)};
  const auto cuts = mapped(paddings, [](const Padding& padding) {
    return Padding{min(padding.before, 0), min(padding.after, 0)};
  });
  x = ops::pad(b, x, cuts, 0);
  Dims shape = b.shape(x);
  Pieces subscripts = indices(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const Padding added = {b.simplified(max(paddings[axis].before, 0)),
                           b.simplified(max(paddings[axis].after, 0))};
    if (is_const(added.before, 0) && is_const(added.after, 0)) continue;
    subscripts[axis] = mirrored(b, mode, index(axis) - added.before, shape[axis], added);
    shape[axis] = added.before + shape[axis] + added.after;
  }
  return {view(b, x, shape, subscripts)};
}

Buffers center_crop_pad(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const Axes axes = axes_or_first(call, rank_of(x), rank_of(x));
  const Dims target = call.extents("shape");
  require_length(target, axes.size(), "shape");
  std::vector<Padding> paddings(rank_of(x));
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr growth = target[i] - b.extent(x, axes[i]);
    const Expr before = floor_div(max(growth, 0), 2) - floor_div(max(0 - growth, 0), 2);
    paddings[axes[i]] = {before, growth - before};
  }
  return {ops::pad(b, x, paddings, zero(x->dtype))};
}

Expr block_of(const Builder& b, const Call& call) {
  call.of_rank("x", 4);
  Expr block = call.extent("blocksize");
  b.require(lt(0, block), "'blocksize' is {}", block);
  return block;
}

Buffers depth_to_space(Builder& b, const Call& call) {
  const Expr block = block_of(b, call);
  const Dims own = b.shape(call["x"]);
  const Expr channels = b.divided(own[1], block * block, "the number of channels");
  const Expr offset = floor_mod(index(2), block) * block + floor_mod(index(3), block);
  const Expr channel = call.word("mode") == "CRD" ? index(1) * (block * block) + offset
                                                  : offset * channels + index(1);
  return {view(b, call["x"], {own[0], channels, own[2] * block, own[3] * block},
               {index(0), channel, floor_div(index(2), block), floor_div(index(3), block)})};
}

Buffers space_to_depth(Builder& b, const Call& call) {
  const Expr block = block_of(b, call);
  const Dims own = b.shape(call["x"]);
  const bool is_channel_first = call.word("mode") == "CRD";
  const Expr inner = is_channel_first ? block * block : own[1];
  const Expr channel = is_channel_first ? floor_div(index(1), inner) : floor_mod(index(1), inner);
  const Expr offset = is_channel_first ? floor_mod(index(1), inner) : floor_div(index(1), inner);
  return {view(b, call["x"],
               {own[0], own[1] * block * block, b.divided(own[2], block, "the height"),
                b.divided(own[3], block, "the width")},
               {index(0), channel, index(2) * block + floor_div(offset, block),
                index(3) * block + floor_mod(offset, block)})};
}

constexpr Operator kShapeOperators[] = {
    {"CenterCropPad", 18, "x:T $shape:I", "axes", center_crop_pad},
    {"Concat", 4, "x:T*", "axis", concat},
    {"DepthToSpace", 1, "x:T", "blocksize mode=DCR|CRD@11..", depth_to_space},
    {"Expand", 8, "x:T $shape:I", "", expand},
    {"Flatten", 1, "x:T", "axis=1", flatten},
    {"Pad", 2, "x:T $pads:I@11.. constant_value:T?@11.. #axes:J?@18..",
     "mode=constant|reflect|edge@..18 mode=constant|reflect|edge|wrap@19.. pads@..10 value=0@..10",
     pad},
    {"Reshape", 5, "x:T $shape:I", "allowzero=0@14..", reshape},
    {"Slice", 1, "x:T $starts:I@10.. $ends:J@10.. #axes:K?@10.. #steps:N?@10..",
     "starts@..9 ends@..9 axes@..9", slice},
    {"SpaceToDepth", 1, "x:T", "blocksize mode=DCR|CRD@28..", space_to_depth},
    {"Split", 2, "x:T $split:I?@13..", "axis=0 split@..12 num_outputs@18..", split, "", "parts*"},
    {"Squeeze", 1, "x:T #axes:I?@13..", "axes@..12", squeeze},
    {"Tile", 6, "x:T $repeats:I", "", tile},
    {"Transpose", 1, "x:T", "perm", transpose},
    {"Unsqueeze", 1, "x:T #axes:I@13..", "axes@..12", unsqueeze},
};

}  // namespace

Operators shape_operators() { return kShapeOperators; }

}  // namespace tw::onnx
