// Making one axis of two that always go together, throughout a kernel.
#pragma once

#include <cstddef>
#include <optional>

#include "program/program.h"

namespace tw::program {

struct MergedAxes {
  /// Its parameters have their elements in the same places, under fewer axes.
  Program kernel;
  /// Whether a reduction uses one of its operands again along both, as a product does its weights.
  bool are_rows = false;
};

/// Merges the axes `first` and `first + 1` of the output `result`, and those of every tensor that
/// they lead back to, into one of `extent`, which must be the product of theirs. Gives nothing
/// unless they are used only side by side, as whole subscripts.
///
///   y[b, l, n] = sum(x[b, l, k] * w[k, n] ...)    =>    y[r, n] = sum(x[r, k] * w[k, n] ...)
std::optional<MergedAxes> merged_axes(const Program& kernel, const Buffer& result, size_t first,
                                      const Expr& extent);

/// The values that the product of two extents takes. Nothing if either may be negative, or the
/// product too large for an extent.
std::optional<Interval> range_of_product(const Program& kernel, const Expr& a, const Expr& b);

}  // namespace tw::program
