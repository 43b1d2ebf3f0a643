// Operators that only move elements.
#pragma once

#include "front/operators/builder.h"

namespace tw::program {

/// The tensor of `shape` whose element is that of `x` at `subscripts`.
Value view(Builder& b, Value x, const Dims& shape, const Pieces& subscripts);
/// Axis `i` of the result is axis `order[i]` of `x`.
Value transpose(Builder& b, Value x, const Axes& order);
/// `count` elements along `axis`, from `start`.
Value slice(Builder& b, Value x, size_t axis, const Expr& start, const Expr& count);
Value reversed(Builder& b, Value x, size_t axis);
/// Reverses only the first elements: as many as `lengths` has for each place along `batch`.
Value reversed_within(Builder& b, Value x, size_t axis, Value lengths, size_t batch);
/// With `axis` as two, of which the first has `count` elements.
Value split_axis(Builder& b, Value x, size_t axis, const Expr& count);
Value concatenate(Builder& b, const Values& parts, size_t axis);

/// What to add at each end of an axis. A negative amount is cut off.
struct Padding {
  Expr before = 0;
  Expr after = 0;
};
/// `paddings` are for the last axes.
Value pad(Builder& b, Value x, const std::vector<Padding>& paddings, const Piece& filler);

/// The indices with `extent` added to the negative ones.
Value wrapped(Builder& b, Value positions, const Expr& extent);

}  // namespace tw::program
