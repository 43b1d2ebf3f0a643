#pragma once

#include "analysis/outline.h"
#include "ir/rewrite.h"

namespace tw {

/// `e` with 0 for the variable of each loop around `stage` that runs once.
inline Expr without_unit_loops(Expr e, const Site* stage) {
  Substitution zeros;
  for (const Site* site : loops_around(stage)) {
    if (is_const(site->loop->extent, 1)) zeros.emplace_back(site->loop->var, 0);
  }
  return substitute(std::move(e), zeros);
}

}  // namespace tw
