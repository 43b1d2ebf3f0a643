#pragma once

#include <algorithm>
#include <cmath>

namespace tw {

/// What starting and joining so many threads costs, against two. They form a tree, and half of the
/// cost of two is for its one level.
inline double relative_team_cost(double threads) {
  return (1 + std::log2(std::max(threads, 2.0))) / 2;
}

}  // namespace tw
