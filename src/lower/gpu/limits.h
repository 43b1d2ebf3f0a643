// The limits of GPU lowering that the rules plan by.
#pragma once

#include <optional>

#include "arith/facts.h"

namespace tw::gpu {

/// A tile that covers all of an open size has that size for its extent. This is the constant that
/// can stand in for it, if it is short enough for a tile.
inline std::optional<int64_t> tile_bound(const Expr& extent, const Facts& facts) {
  constexpr int64_t kLongestTile = 1024;
  const int64_t most = facts.bounds(extent).hi;
  return most > 0 && most <= kLongestTile ? std::optional(most) : std::nullopt;
}

/// A pipeline with fewer copies can spare none for products that run on past its barrier.
constexpr int kLeastDepthToRunOn = 4;

/// Whether that many warpgroups, in a pipeline of that depth, can do as "stagger.h" says.
constexpr bool can_stagger(int64_t warpgroups, int64_t depth) {
  return warpgroups > 1 && depth > 2;
}

}  // namespace tw::gpu
