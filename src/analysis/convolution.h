#pragma once

#include <optional>

#include "ir/stmt.h"

namespace tw {

/// A block of the form `y[f, i, j] += x[c, i + r, j + s] * w[f, c, r, s]` in `f32`, with 3 x 3 taps
/// and fixed extents. Subscripts may stand in any order, and `x` may have more spatial axes.
/// The numbers are positions among the block's axes.
struct Convolution {
  const Load* input;
  const Load* weights;
  size_t filter;
  size_t channel;
  size_t row;
  size_t column;
  size_t row_tap;
  size_t column_tap;
};

std::optional<Convolution> match_convolution(const Block& block);

}  // namespace tw
