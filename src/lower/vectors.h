// Making vectors, for the passes that need some before or after `vectorize_loops`.
#pragma once

#include <vector>

#include "arith/facts.h"
#include "ir/stmt.h"

namespace tw {

/// The vector of `e` for each value of `var` in [0, lanes).
Expr vectorize_expr(const Expr& e, const Var& var, int lanes, Facts& facts);

/// A loop around blocks as a serial one around a vectorized one.
Stmt in_vectors(For loop, int lanes);

/// Whether a vector of conditions holds in some lane.
Expr any_lane(const Expr& mask);

/// Picks from the lanes of all the `parts`, one after another, which have one type.
Expr shuffle_all(std::vector<Expr> parts, std::vector<int> picks);

}  // namespace tw
