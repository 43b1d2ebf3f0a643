// Which elements of an intermediate are ever read.
#pragma once

#include <map>
#include <vector>

#include "analysis/outline.h"
#include "arith/linear.h"

namespace tw {

/// For each stage of whose elements a triangle or a ragged end is never read: forms of its axes
/// that are at least 0 at all the others. Their data can be read anywhere in the stage, and cannot
/// fail.
///
///   e[i, j] = exp(s[i, j]);  t[i] += e[i, j] if j <= i else 0    =>    i - j, for both e and s
std::map<BlockId, std::vector<Linear>> demand_of(const Outline& outline);

}  // namespace tw
