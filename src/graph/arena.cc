#include "graph/arena.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "support/error.h"
#include "support/integers.h"

namespace tw::graph {
namespace {

constexpr int64_t kMostBytes = int64_t{1} << 60;

/// For each tenancy, those that overlap it in time.
std::vector<std::vector<size_t>> find_rivals(std::span<const Tenancy> tenancies) {
  std::vector<size_t> order(tenancies.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return tenancies[i].first; });
  std::vector<std::vector<size_t>> rivals(tenancies.size());
  std::vector<size_t> live;
  for (const size_t i : order) {
    std::erase_if(live, [&](size_t other) { return tenancies[other].last < tenancies[i].first; });
    rivals[i] = live;
    for (const size_t other : live) rivals[other].push_back(i);
    live.push_back(i);
  }
  return rivals;
}

}  // namespace

// The largest go first, each into the lowest gap among its rivals. Low addresses are thus used
// again and again, and stay in cache.
Arena plan_arena(std::span<const Tenancy> tenancies, int64_t alignment) {
  const std::vector<std::vector<size_t>> rivals = find_rivals(tenancies);
  std::vector<size_t> order(tenancies.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return tenancies[i].bytes; });
  Arena arena = {std::vector<int64_t>(tenancies.size(), -1)};
  for (const size_t i : order) {
    std::multimap<int64_t, int64_t> taken;
    for (const size_t rival : rivals[i]) {
      if (arena.offsets[rival] >= 0) taken.emplace(arena.offsets[rival], tenancies[rival].bytes);
    }
    int64_t offset = 0;
    for (const auto& [start, bytes] : taken) {
      if (offset + tenancies[i].bytes <= start) break;
      offset = std::max(offset, round_up(start + bytes, alignment));
    }
    if (tenancies[i].bytes > kMostBytes - offset)
      fail("the model's activations would take more than {} bytes", kMostBytes);
    arena.offsets[i] = offset;
    arena.bytes = std::max(arena.bytes, offset + tenancies[i].bytes);
  }
  return arena;
}

}  // namespace tw::graph
