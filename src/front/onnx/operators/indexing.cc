// Gathers, scatters and other choices of elements by data.
#include "front/onnx/call.h"
#include "front/operators/movement.h"
#include "program/limits.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

Buffers gather(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const Buffer positions = call["indices"];
  const Dims own = b.shape(x);
  const size_t axis = call.axis("axis", own.size());
  const size_t after = axis + rank_of(positions);
  const Dims shape = part(own, 0, axis) + b.shape(positions) + part(own, axis + 1, own.size());
  const auto subscript = [&]() -> Piece {
    if (b.known_scalar(positions)) {
      const Expr stated = call.extent("indices");
      const Expr position = b.choose(b.indicator(lt(stated, 0)), stated + own[axis], stated);
      // With no element to gather, any index will do.
      if (!contains(mapped(shape, as_int), 0)) {
        constexpr std::string_view kMessage = "the index {} is out of range for axis {} of {}";
        b.require(le(0, position), kMessage, stated, axis, own);
        b.require(lt(position, own[axis]), kMessage, stated, axis, own);
        return b.simplified(position);
      }
    }
    return read(wrapped(b, positions, own[axis]), indices(axis, after));
  };
  return {view(b, x, shape, indices(axis) + Pieces{subscript()} + indices(after, shape.size()))};
}

/// The element of `x` that the element of "indices" at `here` names.
Pieces element_subscripts(Builder& b, const Call& call, const Pieces& here) {
  const Buffer x = call["x"];
  const size_t axis = call.axis("axis", rank_of(x));
  const Buffer positions = call.of_rank("indices", rank_of(x));
  for (size_t other = 0; other < rank_of(x); ++other) {
    if (other == axis) continue;
    b.require(le(b.extent(positions, other), b.extent(x, other)),
              "the indices, {}, are larger than the data, {}", b.shape(positions), b.shape(x));
  }
  return with(here, axis, read(wrapped(b, positions, b.extent(x, axis)), here));
}

Buffers gather_elements(Builder& b, const Call& call) {
  const Dims shape = b.shape(call["indices"]);
  return {view(b, call["x"], shape, element_subscripts(b, call, indices(shape.size())))};
}

/// The subscripts that the tuple of "indices" at `here` holds, for the axes of `x` from `first`.
Pieces tuple_subscripts(Builder& b, const Call& call, size_t first, const Pieces& here) {
  const Buffer tuples = call["indices"];
  const Dims shape = part(b.shape(tuples), 0, here.size());
  const int64_t length = b.fixed(b.extent(tuples, here.size()), "the length of a tuple of indices");
  if (first + length > rank_of(call["x"])) {
    fail("tuples of {} indices are too long for {}", length, b.describe(b.shape(call["x"])));
  }
  return mapped(axes_between(0, length), [&](size_t i) {
    const Buffer component = view(b, tuples, shape, indices(here.size()) + Pieces{i});
    return Piece(read(wrapped(b, component, b.extent(call["x"], first + i)), here));
  });
}

Dims tuples_shape(const Builder& b, const Call& call) {
  const Buffer tuples = call.of_rank("indices", 1, kMaxRank);
  return part(b.shape(tuples), 0, rank_of(tuples) - 1);
}

Buffers gather_nd(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const Dims outer = tuples_shape(b, call);
  const int64_t batch = call.has("batch_dims") ? call.integer("batch_dims") : 0;
  if (batch < 0 || batch > std::ssize(outer)) fail("'batch_dims' is out of range");
  const Pieces picked = indices(batch) + tuple_subscripts(b, call, batch, indices(outer.size()));
  for (const size_t axis : axes_between(0, batch)) {
    b.require(eq(outer[axis], b.extent(x, axis)), "the batches of {} and {} differ", b.shape(x),
              outer);
  }
  const Dims shape = outer + part(b.shape(x), picked.size(), rank_of(x));
  return {view(b, x, shape, picked + indices(outer.size(), shape.size()))};
}

/// `x` after each of the "updates" has gone to `target`, as "reduction" says.
Buffer scatter(Builder& b, const Call& call, const Pieces& target, const Pieces& here,
               const Ranges& ranges) {
  const DType type = call.dtype();
  const std::string_view reduction = call.word("reduction");
  const auto write = [&](const Buffer& into, std::string_view assignment, const Piece& update) {
    return b.update(into, target, assignment, update, ranges);
  };
  const std::string update = read(call["updates"], here);
  if (reduction.empty() || reduction == "none") return write(call["x"], "=", update);
  // For `bool`, a sum is "any" and a product "all".
  const bool is_logical = type == DType::boolean;
  if (reduction == "max" || (is_logical && reduction == "add"))
    return write(call["x"], "max=", update);
  if (reduction == "min" || (is_logical && reduction == "mul"))
    return write(call["x"], "min=", update);
  if (reduction != "mean") return write(call["x"], reduction == "add" ? "+=" : "*=", update);
  if (is_logical) fail("a mean of bool is not defined");

  // Wide enough that the sum of narrower values cannot overflow.
  const DType wide = is_float(type) ? DType::f64 : type == DType::u64 ? type : DType::i64;
  const Buffer total = write(b.cast(wide, call["x"]), "+=", text("{}({})", wide, update));
  const Buffer count = write(b.define(wide, b.shape(call["x"]), "1"), "+=", 1);
  return b.map(type, is_float(type) ? "{}({} / {})" : "{}({} // {})", type, total, count);
}

Buffers scatter_elements(Builder& b, const Call& call) {
  Ranges ranges;
  const Pieces here = ranges.add_all(b.shape(call.of_shape("updates", b.shape(call["indices"]))));
  return {scatter(b, call, element_subscripts(b, call, here), here, ranges)};
}

Buffers scatter_nd(Builder& b, const Call& call) {
  const Dims outer = tuples_shape(b, call);
  Ranges ranges;
  const Pieces tuple = ranges.add_all(outer);
  const Pieces picked = tuple_subscripts(b, call, 0, tuple);
  const Dims inner = part(b.shape(call["x"]), picked.size(), rank_of(call["x"]));
  b.require_shape(call["updates"], outer + inner, "'updates'");
  const Pieces rest = ranges.add_all(inner);
  return {scatter(b, call, picked + rest, tuple + rest, ranges)};
}

Buffers tensor_scatter(Builder& b, const Call& call) {
  const Buffer cache = call["cache"];
  const size_t axis = call.axis("axis", rank_of(cache));
  if (axis == 0) fail("'axis' cannot be the batch's");
  const Buffer updates = call.of_rank("updates", rank_of(cache));
  const Dims shape = with(b.shape(cache), axis, b.extent(updates, axis));
  b.require_shape(updates, shape, "'updates'");
  Ranges ranges;
  const Pieces here = ranges.add_all(shape);
  std::string position = text("{}", here[axis]);
  if (call.has("write_indices"))
    position =
        text("{} + {}", read(call.of_shape("write_indices", {shape[0]}), {here[0]}), position);
  if (call.word("mode") == "circular")
    position = text("({}) % {}", position, b.extent(cache, axis));
  return {b.update(cache, with(here, axis, position), "=", read(updates, here), ranges)};
}

Buffers triangle(Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 2, kMaxRank);
  const size_t rank = rank_of(x);
  const std::optional<Buffer> k = call.optional("k");
  return {b.map(x->dtype, "{} if {} {} {} else {}", x, index(rank - 1) - index(rank - 2),
                call.flag("upper") ? ">=" : "<=", k ? b.scalar(b.cast(DType::i64, *k)) : "0",
                zero(x->dtype))};
}

Buffers reverse_sequence(Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 2, kMaxRank);
  const size_t batch = call.axis("batch_axis", 2);
  const size_t time = call.axis("time_axis", 2);
  if (batch == time) fail("'batch_axis' and 'time_axis' are the same");
  return {reversed_within(b, x, time, call.of_shape("lengths", {b.extent(x, batch)}), batch)};
}

Buffers top_k(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const size_t axis = call.axis("axis", rank_of(x));
  const Dims shape = with(b.shape(x), axis, call.extent("k"));
  b.require(le(shape[axis], b.extent(x, axis)), "k is {}, but the axis has only {} elements",
            shape[axis], b.extent(x, axis));
  const Pieces here = indices(shape.size());
  Ranges ranges;
  const std::string key = read(x, with(here, axis, ranges.add(b.extent(x, axis))));
  const bool descends = call.opset() < 11 || call.flag("largest");
  const Buffer order =
      b.define(DType::i64, shape, "{}[{}]",
               ranges.reduce(descends ? "argsort_descending" : "argsort", key), index(axis));
  return {view(b, x, shape, with(here, axis, read(order, here))), order};
}

constexpr std::string_view kScatterInputs = "x:T indices:I updates:T";

constexpr Operator kIndexingOperators[] = {
    {"Gather", 1, "x:T indices:I", "axis=0", gather},
    {"GatherElements", 11, "x:T indices:I", "axis=0", gather_elements},
    {"GatherND", 11, "x:T indices:I", "batch_dims=0@12..", gather_nd},
    {"ReverseSequence", 10, "x:T lengths:I", "batch_axis=1 time_axis=0", reverse_sequence},
    {"Scatter", 9, kScatterInputs, "axis=0", scatter_elements},
    {"ScatterElements", 11, kScatterInputs,
     "axis=0 reduction=none|add|mul@16..17 reduction=none|add|mul|max|min@18..28 "
     "reduction=none|add|mul|max|min|mean@29..",
     scatter_elements},
    {"ScatterND", 11, kScatterInputs,
     "reduction=none|add|mul@16..17 reduction=none|add|mul|max|min@18..28 "
     "reduction=none|add|mul|max|min|mean@29..",
     scatter_nd},
    {"TensorScatter", 24, "cache:T updates:T write_indices:I?", "axis=-2 mode=linear|circular",
     tensor_scatter},
    {"TopK", 1, "x:N $k:I@10..", "axis=-1 k@..9 largest=1@11.. sorted=1@11..", top_k, "",
     "values indices", "The result is always sorted."},
    {"Trilu", 14, "x:T k:I?", "upper=1", triangle},
};

}  // namespace

Operators indexing_operators() { return kIndexingOperators; }

}  // namespace tw::onnx
