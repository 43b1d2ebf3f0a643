// Subscripts and choices that differ only near the ends of their axes.
//
// A subscript that is clamped, mirrored, wrapped around or picked by a condition on indices is
// *folded*. In the interior, which is most of its stage, it is an affine one.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "analysis/iteration.h"
#include "arith/facts.h"
#include "ir/equal.h"
#include "support/function_ref.h"

namespace tw {

/// Whether it has an operator that may fold it.
bool may_be_folded(const Expr& index);

using PieceTest = FunctionRef<bool(const Linear&)>;

/// Whether `test` passes for each form that the minima, maxima and choices in `index` can give it.
/// Meanwhile, `facts` know the conditions of that form.
bool all_pieces(const Expr& index, Facts& facts, PieceTest test);

/// The edges of one stage. Sizes only guide which side counts as the interior: each answer is right
/// at all of them.
class Edges {
 public:
  Edges(const Func& func, const Block& block);

  struct Interior {
    Expr value;
    std::vector<Expr> conditions;  ///< The subscript has that value wherever they all hold.
  };
  ///   min(max(j + r - 2, 0), W - 1)    =>    j + r - 2, if 2 <= j + r and j + r < W + 2
  Interior interior_of(const Expr& index) const;

  struct Side {
    bool holds;
    std::vector<Expr> conditions;  ///< It is taken exactly where they all hold.
  };
  /// The side of a choice that the interior takes, if the other is taken only at edges.
  ///
  ///   j == 0 or j == W - 1    =>    false, if 0 < j and j < W - 1
  std::optional<Side> usual_side(const Expr& condition) const;

  /// A subscript without folds that takes the value of `index` for some values of the iterators
  /// that it adds to `offsets`. That is `index` itself unless its folds keep it near the interior's
  /// line, as a clamp and a mirror do and a remainder does not.
  ///
  ///   min(max(j + r - 2, 0), W - 1) for r < 5    =>    j + offset - 2 for offset < 5
  Expr nearby(const Expr& index, std::vector<Iterator>& offsets);

 private:
  struct Neighbourhood {
    Linear centre;
    Interval offsets;
  };

  bool usually_holds(const Expr& condition) const;
  Expr unfolded(const Expr& e, std::vector<Expr>& conditions) const;
  std::optional<Neighbourhood> neighbourhood_of(const Expr& index);

  const Block& block_;
  Facts facts_;
  Facts typical_;  // With one value for each size.
  std::map<Expr, std::optional<Neighbourhood>, ExprOrder> neighbourhoods_;
};

/// A subscript along a run of values of one variable, where that run crosses no fold.
struct Straight {
  Expr value;
  /// It has that value, and fails no check, if these all hold. None uses the variable, and each may
  /// be evaluated only if those before it hold.
  std::vector<Expr> tests;
};

/// For the values of `var` in [0, count). The folds and the start may be data.
///
///   checked(i64(j) + start[b], N)
///   =>  j + index(start[b]), if its first and last are in [0, N)
Straight straightened(const Expr& index, const Var& var, int64_t count);

}  // namespace tw
