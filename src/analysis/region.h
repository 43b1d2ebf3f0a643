// Boxes that surely hold what a stage touches.
#pragma once

#include <optional>
#include <vector>

#include "analysis/iteration.h"

namespace tw {

/// The indices [min, min + extent). It may hang over the ends of its tensor.
struct Range {
  Expr min;
  Expr extent;  ///< An expression of the sizes.
};

using Region = std::vector<Range>;

Region whole_region(const std::vector<Expr>& shape);

/// A range that holds `index` for all values of the iterators, and whose start uses none of them.
std::optional<Range> range_of(const Expr& index, const std::vector<Iterator>& iterators,
                              Facts& facts);

/// A range that holds both, if they stay within a constant of each other.
std::optional<Range> hull(const Range& a, const Range& b, Facts& facts);
/// Drops what is plainly outside [0, extent). With no range, gives all of that.
Range clipped(const std::optional<Range>& range, const Expr& extent, Facts& facts);

/// One access of a stage, in terms of its axes.
struct Access {
  const Site* stage;
  std::vector<Expr> indices;
};

std::vector<Access> reads_of(const Sites& stages, const Buffer& buffer);
std::vector<Access> writes_of(const Sites& stages);

/// A box that holds the accesses during one iteration of `loop`, which is around them all. A
/// dimension that cannot be narrowed has its whole extent in `shape`. The loops of `relaxed`, which
/// are `loop` or around it, take all their values meanwhile.
Region region_of(const Outline& outline, const Site* loop, const std::vector<Access>& accesses,
                 const std::vector<Expr>& shape, const Sites& relaxed = {});

}  // namespace tw
