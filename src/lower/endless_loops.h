// A ragged range that no tensor bounds has room for more terms than could ever be run through, so
// its loop must stop at its bound.
#pragma once

#include <vector>

#include "ir/func.h"

namespace tw {

/// The long loops along such ranges, in a scheduled function.
std::vector<Var> endless_loops(const Func& func);

/// Throws an `Error` if lowering has left one of `loops` as long as it was.
void require_narrowed(const std::vector<Var>& loops, const Stmt& body);

}  // namespace tw
