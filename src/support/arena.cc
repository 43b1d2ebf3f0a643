#include "support/arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <queue>

#include "support/error.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kMostBytes = int64_t{1} << 60;
/// Placing takes time in proportion to the rivals of each tenancy, so they are kept to about this.
constexpr size_t kMostLive = 256;

void require_countable(int64_t offset, int64_t bytes) {
  if (bytes > kMostBytes - offset)
    fail("the model's activations would take more than {} bytes", kMostBytes);
}

std::vector<size_t> by_first_step(std::span<const Tenancy> tenancies) {
  std::vector<size_t> order(tenancies.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return tenancies[i].first; });
  return order;
}

/// Divides the tenancies so that few of each part are needed at once. Most models have one part.
std::vector<std::vector<size_t>> divide(std::span<const Tenancy> tenancies) {
  std::vector<std::vector<size_t>> parts;
  // The last steps of those that are live in each part, the earliest on top.
  std::vector<std::priority_queue<size_t, std::vector<size_t>, std::greater<>>> ends;
  for (const size_t i : by_first_step(tenancies)) {
    size_t part = 0;
    for (; part < parts.size(); ++part) {
      while (!ends[part].empty() && ends[part].top() < tenancies[i].first) ends[part].pop();
      if (ends[part].size() < kMostLive) break;
    }
    parts.resize(std::max(parts.size(), part + 1));
    ends.resize(parts.size());
    parts[part].push_back(i);
    ends[part].push(tenancies[i].last);
  }
  for (std::vector<size_t>& part : parts) std::ranges::sort(part);
  return parts;
}

/// For each tenancy, those that overlap it in time.
std::vector<std::vector<size_t>> find_rivals(std::span<const Tenancy> tenancies) {
  std::vector<std::vector<size_t>> rivals(tenancies.size());
  std::vector<size_t> live;
  for (const size_t i : by_first_step(tenancies)) {
    std::erase_if(live, [&](size_t other) { return tenancies[other].last < tenancies[i].first; });
    rivals[i] = live;
    for (const size_t other : live) rivals[other].push_back(i);
    live.push_back(i);
  }
  return rivals;
}

// Each goes into the lowest gap among its rivals. Low addresses are thus used again and again, and
// stay in cache.
Arena place_in_gaps(std::span<const Tenancy> tenancies, int64_t alignment, Precedence precedence) {
  const std::vector<std::vector<size_t>> rivals = find_rivals(tenancies);
  std::vector<size_t> order(tenancies.size());
  std::iota(order.begin(), order.end(), 0);
  if (precedence == Precedence::largest)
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
    require_countable(offset, tenancies[i].bytes);
    arena.offsets[i] = offset;
    arena.bytes = std::max(arena.bytes, offset + tenancies[i].bytes);
  }
  return arena;
}

}  // namespace

Arena plan_arena(std::span<const Tenancy> tenancies, int64_t alignment, Precedence precedence) {
  Arena arena = {std::vector<int64_t>(tenancies.size())};
  for (const std::vector<size_t>& part : divide(tenancies)) {
    const Arena own =
        place_in_gaps(mapped(part, [&](size_t i) { return tenancies[i]; }), alignment, precedence);
    const int64_t start = round_up(arena.bytes, alignment);
    require_countable(start, own.bytes);
    for (size_t i = 0; i < part.size(); ++i) arena.offsets[part[i]] = start + own.offsets[i];
    arena.bytes = start + own.bytes;
  }
  return arena;
}

}  // namespace tw
