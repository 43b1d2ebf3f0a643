// What a stage surely finishes in one iteration of a loop.
#pragma once

#include <optional>
#include <vector>

#include "analysis/region.h"

namespace tw {

/// The elements at `min + stride * step` in each dimension, for all steps that meet the conditions,
/// as far as they are inside the tensor.
struct Coverage {
  struct Dimension {
    Expr min;
    int64_t stride = 1;
    Iterator step;
  };

  std::vector<Dimension> dimensions;
  std::vector<Expr> conditions;
};

/// What `stage` finishes in one iteration of `loop`, or nothing if that is not a box.
std::optional<Coverage> coverage_of(const Outline& outline, const Site* loop, const Site* stage);

/// The same for several writers of one tensor. Boxes that lie side by side are joined.
std::vector<Coverage> coverage_of(const Outline& outline, const Site* loop, const Sites& stages);

/// Whether an element of a tensor of that shape is surely covered.
bool covers(const Coverage& coverage, const std::vector<Expr>& indices,
            const std::vector<Expr>& shape, Facts& facts);

/// How the part of a tensor that its loop computes moves on from one iteration to the next.
struct SlidingWindow {
  const Site* loop;
  size_t dimension;
  Range range;     ///< Of that dimension. Its extent is a constant.
  int64_t stride;  ///< Less than the extent, so that windows overlap.
};

/// Nothing unless each iteration of the buffer's home loop, in order, computes a whole box that is
/// the last one moved a little along one dimension.
std::optional<SlidingWindow> sliding_window(const Outline& outline, const Buffer& buffer);

}  // namespace tw
