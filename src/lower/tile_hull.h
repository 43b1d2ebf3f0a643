// Conditions on whole tiles.
#pragma once

#include <vector>

#include "analysis/iteration.h"
#include "arith/facts.h"

namespace tw {

/// Whether all iterations of the loop become one piece of straight code.
inline bool is_tile_loop(const For& loop) {
  return loop.kind == LoopKind::unrolled || loop.kind == LoopKind::vectorized;
}

/// A condition without the `tile` loops that holds if `slack` is at least 0 anywhere in them. Empty
/// if there is none worth testing. `facts` know those loops.
Expr hull_over(const std::vector<Iterator>& tile, Linear slack, const Facts& facts);

}  // namespace tw
