// Sequences and optional values.
#include "front/onnx/operators/sequences.h"

#include "front/operators/movement.h"

namespace tw::onnx {
namespace {

using ValueKind = Value::Kind;

const Value& sequence_of(const Call& call) {
  if (!call.values()[0].is_sequence()) fail("the input must be a sequence");
  return call.values()[0];
}

Expr count_of(const Builder& b, const Value& sequence) {
  if (sequence.kind == ValueKind::list) return sequence.tensors.size();
  return b.extent(sequence.tensors[1], 0);
}

/// The "position" in a list, of which `places` can be named.
size_t position_in(const Call& call, const Value& sequence, int64_t places) {
  if (sequence.kind != ValueKind::list)
    fail("the length of the sequence must be known, to change it at a position");
  if (!call.has("position") && places == 0) fail("the sequence is empty");
  const int64_t stated = call.has("position") ? call.integer("position") : places - 1;
  const int64_t position = stated < 0 ? stated + std::ssize(sequence.tensors) : stated;
  if (position < 0 || position >= places)
    fail("the position {} is out of range for a sequence of {}", stated, sequence.tensors.size());
  return position;
}

Values construct(Builder&, const Call& call) { return {Value(ValueKind::list, call.inputs())}; }

Values insert(Builder& b, const Call& call) {
  Value sequence = sequence_of(call);
  if (!call.has("position")) return {chained(b, sequence, {ValueKind::list, {call["tensor"]}})};
  const size_t position = position_in(call, sequence, std::ssize(sequence.tensors) + 1);
  sequence.tensors.insert(sequence.tensors.begin() + static_cast<ptrdiff_t>(position),
                          call["tensor"]);
  return {sequence};
}

Values erase(Builder&, const Call& call) {
  Value sequence = sequence_of(call);
  const size_t position = position_in(call, sequence, std::ssize(sequence.tensors));
  sequence.tensors.erase(sequence.tensors.begin() + static_cast<ptrdiff_t>(position));
  return {sequence};
}

Values item_at(Builder& b, const Call& call) {
  const Value& sequence = sequence_of(call);
  const std::optional<Element> known = b.known_scalar(call["position"]);
  if (sequence.kind == ValueKind::list && known && known->is_number())
    return {sequence.tensors[position_in(call, sequence, std::ssize(sequence.tensors))]};
  const std::string position = b.scalar(wrapped(b, call["position"], count_of(b, sequence)));
  const Value rows = as_rows(b, sequence);
  if (rows.length.defined()) {
    const Buffer stack = stack_of(b, rows);
    const Dims shape = part(b.shape(stack), 1, rank_of(stack));
    return {view(b, stack, shape, Pieces{position} + indices(shape.size()))};
  }
  const Buffer& lengths = rows.tensors[1];
  const Expr all = b.extent(rows.tensors[0], 0);
  const std::string before =
      text("sum({}[k0] if k0 < {} else 0 for k0 < {})", lengths, position, count_of(b, rows));
  const Expr length = b.size_from(read(lengths, {position}), "the length", all);
  return {slice(b, rows.tensors[0], 0, b.size_from(before, "the start", all), length)};
}

Values sequence_length(Builder& b, const Call& call) {
  return {b.define(DType::i64, {}, "{}", count_of(b, sequence_of(call)))};
}

Values concat_sequence(Builder& b, const Call& call) {
  const Value& sequence = sequence_of(call);
  if (sequence.tensors.empty()) fail("the sequence is empty");
  const size_t rank = sequence.has_scalars ? 0 : rank_of(sequence.tensors[0]);
  const size_t axis = call.axis("axis", rank + (call.flag("new_axis") ? 1 : 0));
  if (call.flag("new_axis")) return {first_axis_to(b, stack_of(b, sequence), axis)};
  if (sequence.kind == ValueKind::list) return {concatenate(b, sequence.tensors, axis)};
  if (axis == 0) return {sequence.tensors[0]};
  const Buffer apart = first_axis_to(b, stack_of(b, sequence), axis);
  const Dims own = b.shape(apart);
  return {b.reshape(apart, part(own, 0, axis) + Dims{own[axis] * own[axis + 1]} +
                               part(own, axis + 2, own.size()))};
}

Values split_to_sequence(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const size_t axis = call.axis("axis", rank_of(x));
  const Expr extent = b.extent(x, axis);
  // PyTorch writes `unbind` with a split of 1, for which ONNX Runtime heeds `keepdims`.
  const bool is_by_ones =
      call.has("split") && rank_of(call["split"]) == 0 && is_const(call.extents("split")[0], 1);
  if (!call.has("split") || (is_by_ones && !(call.flag("keepdims") && as_int(extent)))) {
    const Axes order = Axes{axis} + axes_between(0, axis) + axes_between(axis + 1, rank_of(x));
    const Buffer stack = transpose(b, x, order);
    if (!call.flag("keepdims")) return {unstacked(b, stack)};
    return {unstacked(b, b.reshape(stack, Dims{extent} + with(b.shape(x), axis, 1)))};
  }
  Dims lengths = call.extents("split");
  if (rank_of(call["split"]) == 0) {
    constexpr int64_t kMostItems = 1 << 12;
    const Expr full = lengths[0];
    b.require(lt(0, full), "'split' is {}", full);
    const int64_t count = b.fixed(ceil_div(extent, full), "the number of parts");
    if (count > kMostItems) fail("it would have {} parts; the limit is {}", count, kMostItems);
    lengths =
        mapped(axes_between(0, count), [&](size_t i) { return min(full, extent - full * i); });
  }
  Expr start = 0;
  for (const Expr& length : lengths) start = b.simplified(start + length);
  b.require(eq(start, extent), "the parts {} do not add up to {}", lengths, extent);
  start = 0;
  return {Value(ValueKind::list, mapped(lengths, [&](const Expr& length) {
                  return slice(b, x, axis, std::exchange(start, b.simplified(start + length)),
                               length);
                }))};
}

Values optional_of(Builder&, const Call& call) {
  return {call.values().empty() ? Value() : call.values()[0]};
}

Values has_element(Builder& b, const Call& call) {
  return {b.define(DType::boolean, {}, "bool({})",
                   optional_of(b, call)[0].kind != ValueKind::none ? 1 : 0)};
}

Values get_element(Builder&, const Call& call) {
  if (call.values()[0].kind == ValueKind::none) fail("the optional value is empty");
  return call.values();
}

constexpr Operator kSequenceOperators[] = {
    {"ConcatFromSequence", 11, "sequence:X", "axis new_axis=0", concat_sequence},
    {"Optional", 15, "x:X?", "type", optional_of},
    {"OptionalGetElement", 15, "x:X", "", get_element},
    {"OptionalHasElement", 15, "~x:X?", "", has_element},
    {"SequenceAt", 11, "sequence:X position:I", "", item_at},
    {"SequenceConstruct", 11, "x:T*", "", construct},
    {"SequenceEmpty", 11, "", "dtype:type", construct},
    {"SequenceErase", 11, "sequence:X #position:I?", "", erase},
    {"SequenceInsert", 11, "sequence:X tensor:T #position:I?", "", insert},
    {"SequenceLength", 11, "~sequence:X", "", sequence_length},
    {"SplitToSequence", 11, "x:T $split:I?", "axis=0 keepdims=1", split_to_sequence},
};

}  // namespace

Value as_rows(Builder& b, const Value& sequence) {
  if (sequence.kind == ValueKind::rows) return sequence;
  if (sequence.tensors.empty()) fail("the sequence is empty, so its items have no known shape");
  const bool has_scalars = rank_of(sequence.tensors[0]) == 0;
  const Buffers items = mapped(sequence.tensors, [&](const Buffer& item) {
    b.require_rank(item, has_scalars ? 0 : 1, has_scalars ? 0 : kMaxRank,
                   "an item of the sequence");
    return has_scalars ? b.reshape(item, {1}) : item;
  });
  const Buffers lengths = mapped(items, [&](const Buffer& item) {
    return b.define(DType::i64, {1}, "{}", b.extent(item, 0));
  });
  Value rows(ValueKind::rows, {concatenate(b, items, 0), concatenate(b, lengths, 0)});
  rows.has_scalars = has_scalars;
  const Expr first = b.extent(items[0], 0);
  if (all_of(items, [&](const Buffer& item) { return b.same(b.extent(item, 0), first); }))
    rows.length = first;
  return rows;
}

Buffer stack_of(Builder& b, const Value& sequence) {
  const Value rows = as_rows(b, sequence);
  const Buffer& all = rows.tensors[0];
  const Expr count = count_of(b, rows);
  if (rows.has_scalars) return all;
  // If all are as long as the longest, they add up to so many times that.
  const Expr length =
      rows.length.defined()
          ? rows.length
          : b.size_from(text("max(max({}[k0] for k0 < {}), 0)", rows.tensors[1], count),
                        "the longest item");
  b.require(eq(b.extent(all, 0), count * length), "the items of the sequence differ in shape");
  return b.reshape(all, Dims{count} + with(b.shape(all), 0, length));
}

Value unstacked(Builder& b, const Buffer& stack) {
  const Dims own = b.shape(stack);
  const Expr length = own.size() > 1 ? own[1] : 1;
  const Dims shape = Dims{own[0] * length} + part(own, std::min<size_t>(own.size(), 2), own.size());
  Value rows(ValueKind::rows,
             {b.reshape(stack, shape), b.define(DType::i64, {own[0]}, "{}", length)});
  rows.length = length;
  rows.has_scalars = own.size() == 1;
  return rows;
}

Value chained(Builder& b, const Value& first, const Value& second) {
  if (first.tensors.empty()) return second;
  if (second.tensors.empty()) return first;
  if (first.tensors[0]->dtype != second.tensors[0]->dtype)
    fail("the items of a sequence must have one type");
  if (first.kind == ValueKind::list && second.kind == ValueKind::list)
    return {ValueKind::list, first.tensors + second.tensors};
  Value both = as_rows(b, first);
  const Value more = as_rows(b, second);
  if (both.has_scalars != more.has_scalars) fail("the items of the sequence differ in rank");
  for (size_t i = 0; i < 2; ++i)
    both.tensors[i] = concatenate(b, {both.tensors[i], more.tensors[i]}, 0);
  if (both.length.defined() && !(more.length.defined() && b.same(both.length, more.length)))
    both.length = {};
  return both;
}

Operators sequence_operators() { return kSequenceOperators; }

}  // namespace tw::onnx
