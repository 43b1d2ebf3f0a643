// Making vectors, for the passes that need some before or after `vectorize_loops`.
#pragma once

#include <vector>

#include "arith/facts.h"
#include "ir/stmt.h"
#include "support/function_ref.h"

namespace tw {

/// The vector of `e` for each value of `var` in [0, lanes).
Expr vectorize_expr(const Expr& e, const Var& var, int lanes, Facts& facts);

/// A loop around blocks as a serial one around a vectorized one.
Stmt in_vectors(For loop, int lanes);

/// Whether a vector of conditions holds in some lane.
Expr any_lane(const Expr& mask);

/// Picks from the lanes of all the `parts`, one after another, which have one type.
Expr shuffle_all(std::vector<Expr> parts, std::vector<int> picks);

/// The lanes of a vector of that type within which shuffles are cheap on every CPU.
int group_lanes(Type type);

/// Takes each vector as units of `unit` lanes, and transposes each square of as many adjacent units
/// as there are `rows`. `keep` is given every vector that is made, and may put a name in its place.
std::vector<Expr> transpose_squares(std::vector<Expr> rows, int unit, FunctionRef<Expr(Expr)> keep);

}  // namespace tw
