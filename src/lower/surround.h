// Edits that are planned on an outline, and so can be made only once all of them are known.
#pragma once

#include <map>
#include <vector>

#include "ir/rewrite.h"
#include "ir/stmt.h"

namespace tw {

/// What to put around a loop or block, and in place of a block.
struct Surrounding {
  std::vector<Stmt> before;
  std::vector<Stmt> after;
  std::vector<Buffer> buffers;  ///< To allocate around it all.
  Substitution lets;            ///< To bind around that, the first outermost.
  Stmt replacement;
};

/// By the identity of the loop or block.
using Surroundings = std::map<uint64_t, Surrounding>;

Stmt surround(Stmt root, Surroundings edits);

}  // namespace tw
