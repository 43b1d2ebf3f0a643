// Simplification. It rewrites `index` arithmetic and the conditions and choices that depend on it.
// Arithmetic on data is left alone, since it wraps or rounds.
#pragma once

#include "arith/facts.h"

namespace tw {

Expr simplify(Expr e, Facts& facts);
/// With nothing known about the variables.
Expr simplify(Expr e);
/// Also drops loops that never run and branches that are never taken, and replaces a loop that
/// runs once by its body.
Stmt simplify(Stmt s, Facts& facts);

}  // namespace tw
