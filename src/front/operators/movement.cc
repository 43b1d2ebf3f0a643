#include "front/operators/movement.h"

#include <algorithm>

#include "support/error.h"
#include "support/lists.h"

namespace tw::ops {
namespace {

/// Chooses among `parts` by halving. Each starts where `starts` says.
std::string choose_part(Builder& b, std::span<const Buffer> parts, std::span<const Expr> starts,
                        size_t axis) {
  if (parts.size() == 1) return read_along(parts[0], axis, index(axis) - starts[0]);
  const size_t half = parts.size() / 2;
  return text("({} if {} < {} else {})", choose_part(b, parts.first(half), starts, axis),
              index(axis), starts[half],
              choose_part(b, parts.subspan(half), starts.subspan(half), axis));
}

/// Writes the parts one by one, so that no kernel has the sizes of all.
Buffer concatenate_in_turn(Builder& b, const Buffers& parts, size_t axis) {
  int64_t most = 0;
  for (const Buffer& each : parts)
    most = std::min(most + std::min(b.bounds(b.extent(each, axis)).hi, kMaxExtent), kMaxExtent);
  Dims starts = {0};
  starts.reserve(parts.size() + 1);
  for (const Buffer& each : parts) {
    const Expr end = starts.back() + b.extent(each, axis);
    starts.push_back(b.flow().remembered(text("{} <= {}", end, most),
                                         [&] { return b.space().abbreviate(end, {0, most}); }));
  }
  const DType type = parts[0]->dtype;
  Buffer whole = b.define(type, with(b.shape(parts[0]), axis, starts.back()), zero(type));
  for (size_t i = 0; i < parts.size(); ++i) {
    Ranges ranges;
    const Pieces here = ranges.add_all(b.shape(parts[i]));
    whole = b.update(whole, with(here, axis, starts[i] + here[axis].index), "=",
                     read(parts[i], here), ranges);
  }
  return whole;
}

Buffer concatenate_nonempty(Builder& b, std::span<const Buffer> parts, size_t axis) {
  // A kernel takes a limited number of tensors.
  constexpr size_t kMostParts = 64;
  if (parts.size() == 1) return parts[0];
  if (parts.size() > kMostParts) {
    const size_t half = parts.size() / 2;
    const Buffers halves = {concatenate_nonempty(b, parts.first(half), axis),
                            concatenate_nonempty(b, parts.subspan(half), axis)};
    return concatenate_nonempty(b, halves, axis);
  }
  Dims starts = {0};
  starts.reserve(parts.size() + 1);
  for (const Buffer& each : parts)
    starts.push_back(b.simplified(starts.back() + b.extent(each, axis)));
  const Dims shape = with(b.shape(parts[0]), axis, starts.back());
  return b.define(parts[0]->dtype, shape, choose_part(b, parts, starts, axis));
}

}  // namespace

Buffer view(Builder& b, const Buffer& x, const Dims& shape, const Pieces& subscripts) {
  const std::string element = read(x, subscripts);
  const bool is_unchanged = element == read(x, indices(shape.size())) && b.same(shape, b.shape(x));
  return is_unchanged ? x : b.define(x->dtype, shape, element);
}

Buffer view_along(Builder& b, const Buffer& x, size_t axis, const Expr& count,
                  const Piece& subscript) {
  return view(b, x, with(b.shape(x), axis, count), with(indices(rank_of(x)), axis, subscript));
}

Buffer transpose(Builder& b, const Buffer& x, const Axes& order) {
  Pieces subscripts = indices(order.size());
  for (size_t i = 0; i < order.size(); ++i) subscripts[order[i]] = index(i);
  return view(b, x, mapped(order, [&](size_t axis) { return b.extent(x, axis); }), subscripts);
}

Buffer first_axis_to(Builder& b, const Buffer& x, size_t axis) {
  return transpose(b, x, axes_between(1, axis + 1) + Axes{0} + axes_between(axis + 1, rank_of(x)));
}

Buffer slice(Builder& b, const Buffer& x, size_t axis, const Expr& start, const Expr& count) {
  return view_along(b, x, axis, count, index(axis) + b.simplified(start));
}

Buffer reversed(Builder& b, const Buffer& x, size_t axis) {
  const Expr count = b.extent(x, axis);
  return view_along(b, x, axis, count, b.simplified(count - 1) - index(axis));
}

Buffer reversed_within(Builder& b, const Buffer& x, size_t axis, const Buffer& lengths,
                       size_t batch) {
  const std::string source =
      text("{0} - 1 - {1} if {1} < {0} else {1}", read(lengths, {index(batch)}), index(axis));
  return view_along(b, x, axis, b.extent(x, axis), source);
}

Buffer split_axis(Builder& b, const Buffer& x, size_t axis, const Expr& count) {
  const Dims own = b.shape(x);
  const Dims both = {count, b.divided(own[axis], count, text("the extent of axis {}", axis))};
  return b.reshape(x, part(own, 0, axis) + both + part(own, axis + 1, own.size()));
}

Buffer concatenate(Builder& b, const Buffers& parts, size_t axis) {
  Dims shape = b.shape(parts.at(0));
  for (const Buffer& each : parts) {
    b.require_rank(each, shape.size(), shape.size(), "one of the parts");
    shape[axis] = b.extent(each, axis);
    b.require_shape(each, shape, "one of the parts");
  }
  const Buffers kept =
      filtered(parts, [&](const Buffer& each) { return !is_const(b.extent(each, axis), 0); });
  constexpr int kMostFoundSizes = 3;
  const auto is_found = [&](const Buffer& each) {
    return b.space().is_found(b.extent(each, axis));
  };
  if (std::ranges::count_if(kept, is_found) > kMostFoundSizes)
    return concatenate_in_turn(b, kept, axis);
  return kept.empty() ? parts[0] : concatenate_nonempty(b, kept, axis);
}

Buffer pad(Builder& b, const Buffer& x, const std::vector<Padding>& paddings, const Piece& filler) {
  Dims shape = b.shape(x);
  Pieces subscripts = indices(shape.size());
  std::vector<std::string> inside;
  for (size_t i = 0; i < paddings.size(); ++i) {
    const size_t axis = shape.size() - paddings.size() + i;
    const Expr before = b.simplified(paddings[i].before);
    const Expr end = b.simplified(before + shape[axis]);
    shape[axis] = end + paddings[i].after;
    subscripts[axis] = index(axis) - before;
    if (!b.proves(le(before, 0)) || !b.proves(le(paddings[i].after, 0))) {
      inside.push_back(text("{} <= {} < {}", before, index(axis), end));
    }
  }
  if (inside.empty()) return view(b, x, shape, subscripts);
  return b.define(x->dtype, shape, guarded(read(x, subscripts), inside, filler));
}

Buffer wrapped(Builder& b, const Buffer& positions, const Expr& extent) {
  const std::string own = positions->dtype == DType::i64 ? "{0}" : "i64({0})";
  return b.map(DType::i64, own + " + {1} if " + own + " < 0 else " + own, positions, extent);
}

}  // namespace tw::ops
