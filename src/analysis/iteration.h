// Sees through splits and fusions: which values a nest of loops takes, and how often.
#pragma once

#include <vector>

#include "analysis/find.h"
#include "analysis/outline.h"
#include "arith/facts.h"

namespace tw {

/// A variable that takes each value in [0, extent).
struct Iterator {
  Var var;
  Expr extent;  ///< An expression of the sizes.
};

std::vector<Iterator> iterators_of(const Sites& loops);
/// Takes out of `form` the terms that move with the iterators.
Linear extract_moving(Linear& form, const std::vector<Iterator>& iterators);
/// What the map makes of `indices`.
std::vector<Expr> image_of(const IndexMap& map, const std::vector<Expr>& indices);

/// The tuples that `values` takes, over all values of the iterators that meet the conditions.
/// Any other variable in them is fixed.
struct IterationSpace {
  std::vector<Iterator> iterators;
  std::vector<Expr> values;
  std::vector<Expr> conditions;
  /// Expressions that are carried along in terms of the iterators, but do not shape them.
  std::vector<Expr> tracked;
};

/// The same points, one for one, over iterators that are as plain as can be found.
///
///   a < 3, b < 4, f < 6:  (a * 4 + b, f // 2, f % 2) if a * 4 + b < 10
///   =>  x < 10, y < 3, z < 2:  (x, y, z)
IterationSpace normalize(IterationSpace space, const Facts& facts);

/// Whether two points of a normalized space that have the same values also agree on everything
/// that is tracked.
bool values_determine_tracked(const IterationSpace& space, const Facts& facts);

/// Whether a map gives no two points of the box `extents` the same image.
bool is_one_to_one(const IndexMap& map, const std::vector<Expr>& extents, const Facts& facts);
/// A map's images over the box `extents`, normalized, with its arguments tracked.
IterationSpace image_of(const IndexMap& map, const std::vector<Expr>& extents, const Facts& facts);

}  // namespace tw
