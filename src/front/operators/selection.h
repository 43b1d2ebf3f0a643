// Operators whose results are as long as the data makes them.
#pragma once

#include "front/operators/builder.h"

namespace tw::ops {

/// The row-major positions of the elements that are not 0, in order.
Buffer true_positions(Builder& b, const Buffer& x);
/// The subscript along `axis` of a row-major `position` in `shape`, as a formula.
std::string unravelled(const std::string& position, const Dims& shape, size_t axis);

/// The distinct rows of a matrix. NaNs count as equal, and as the largest.
struct Distinct {
  Buffer firsts;   ///< For each, the first row that is like it.
  Buffer inverse;  ///< For each row, the one that it is like.
  Buffer counts;
};
/// They are in ascending order, or else in that of their first rows.
Distinct distinct_rows(Builder& b, const Buffer& x, bool is_sorted);

/// What greedy suppression goes by. Each is a formula with no indices.
struct Suppression {
  std::string most_boxes;  ///< An `i64`, for each class.
  std::string most_overlap;
  std::optional<std::string> least_score;  ///< A box must score more.
  bool has_centers = false;                ///< A box is its center and size, and not two corners.
};
/// Rows of [batch, class, box] for the boxes that no better one of their class overlaps too much.
/// `boxes` is [batch, box, 4], and `scores` is [batch, class, box].
Buffer unsuppressed(Builder& b, const Buffer& boxes, const Buffer& scores, const Suppression& how);

}  // namespace tw::ops
