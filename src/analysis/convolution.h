#pragma once

#include <optional>

#include "ir/stmt.h"

namespace tw {

/// A block of the form `y[f, i, j] += x[c, i + r, j + s] * w[f, c, r, s]` with 3 x 3 taps.
/// Subscripts may stand in any order. `x` may have more spatial axes, which alone may have open
/// extents. It is in `f32`, or in `i32` with factors that are bytes, less any zero points.
///
/// The numbers are positions among the block's axes.
struct Convolution {
  Expr input;
  Expr weights;
  size_t filter;
  size_t channel;
  size_t row;
  size_t column;
  size_t row_tap;
  size_t column_tap;
};

/// In integers, Winograd's products add up to this multiple of the result. A block is not matched
/// if that might overflow.
constexpr int64_t kWinogradMultiple = 4;

std::optional<Convolution> match_convolution(const Block& block);

}  // namespace tw
