// Transposing vectors by shuffles.
#pragma once

#include <vector>

#include "ir/expr.h"
#include "support/function_ref.h"

namespace tw {

/// The lanes of a vector of that type within which shuffles are cheap on every CPU.
int group_lanes(Type type);

/// Takes each vector as units of `unit` lanes, and transposes each square of as many adjacent units
/// as there are `rows`. `keep` is given every vector that is made, and may put a name in its place.
std::vector<Expr> transpose_squares(std::vector<Expr> rows, int unit, FunctionRef<Expr(Expr)> keep);

}  // namespace tw
