// Operators that rearrange a tensor by amounts that a call computes. Each is a `Call::amounts`.
#pragma once

#include "front/onnx/call.h"

namespace tw::onnx {

/// The amounts as extents, if all are known now.
std::optional<Dims> if_known(const Pieces& amounts);

/// A shape for `x`. One that is computed has its 0 and its -1 resolved; the others are as stated.
Dims reshaped_extents(Builder& b, const Buffer& x, const Pieces& stated, bool allows_zero);

Buffer expanded_by_data(Builder& b, const Buffer& x, const Pieces& stated);

struct Stretch {
  Expr start;
  Expr count;
};
/// What a slice takes of an axis.
Stretch sliced_by_data(Builder& b, const Expr& extent, const Piece& start, const Piece& end,
                       int64_t step);

/// `filler` is for the mode "constant".
Buffer padded_by_data(Builder& b, const Buffer& x, const Axes& axes, const Pieces& amounts,
                      std::string_view mode, const Piece& filler);

}  // namespace tw::onnx
