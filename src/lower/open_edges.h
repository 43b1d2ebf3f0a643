// How a tile of accumulators runs where it hangs over an edge that an open size makes.
#pragma once

#include <vector>

#include "analysis/outline.h"

namespace tw {

/// Such an edge may cut the tile anywhere, so it cannot have exact code, and a test of each row for
/// each term would be slow. Instead the whole tile is accumulated, and only what lies inside is
/// written back: a row past the edge repeats the first, and a lane past it reads zeros.
///
///   if i + u < n: acc[u] += a[i + u]    =>    if i < n: acc[u] += a[i + (u if i + u < n else 0)]
class OpenEdges {
 public:
  /// `tile` is the unrolled and vectorized loops that give each of the stage's results an
  /// accumulator of its own.
  OpenEdges(const Func& func, const Site* stage, const Sites& tile);

  /// The conditions, with each of the edges' own taken at the tile's first element.
  std::vector<Expr> relaxed(std::vector<Expr> conditions) const;
  /// The stage's term, in its loops' variables, reading nothing that it may not under those.
  Expr made_safe(Expr term) const;

 private:
  struct Edge {
    Expr condition;
    std::vector<Var> loops;  ///< Those of the tile that move it.
    bool cuts_lanes = false;
  };

  std::vector<Edge> edges_;
};

}  // namespace tw
