// Operators that only move elements.
#pragma once

#include "front/operators/builder.h"

namespace tw::ops {

/// The tensor of `shape` whose element is that of `x` at `subscripts`.
Buffer view(Builder& b, const Buffer& x, const Dims& shape, const Pieces& subscripts);
/// The same where only `axis` changes, to `count` elements.
Buffer view_along(Builder& b, const Buffer& x, size_t axis, const Expr& count,
                  const Piece& subscript);
/// Axis `i` of the result is axis `order[i]` of `x`.
Buffer transpose(Builder& b, const Buffer& x, const Axes& order);
/// With its first axis moved to `axis`.
Buffer first_axis_to(Builder& b, const Buffer& x, size_t axis);
/// `count` elements along `axis`, from `start`.
Buffer slice(Builder& b, const Buffer& x, size_t axis, const Expr& start, const Expr& count);
Buffer reversed(Builder& b, const Buffer& x, size_t axis);
/// Reverses only the first elements: as many as `lengths` has for each place along `batch`.
Buffer reversed_within(Builder& b, const Buffer& x, size_t axis, const Buffer& lengths,
                       size_t batch);
/// With `axis` as two, of which the first has `count` elements.
Buffer split_axis(Builder& b, const Buffer& x, size_t axis, const Expr& count);
Buffer concatenate(Builder& b, const Buffers& parts, size_t axis);

/// What to add at each end of an axis. A negative amount is cut off.
struct Padding {
  Expr before = 0;
  Expr after = 0;
};
/// `paddings` are for the last axes.
Buffer pad(Builder& b, const Buffer& x, const std::vector<Padding>& paddings, const Piece& filler);

/// The indices with `extent` added to the negative ones.
Buffer wrapped(Builder& b, const Buffer& positions, const Expr& extent);

}  // namespace tw::ops
