// What the tiling model charges for the traffic of the caches, and for a whole tiling.
#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <span>
#include <utility>

#include "rules/cpu/tiling_model.h"
#include "support/integers.h"

namespace tw {
namespace {

// A working set starts to lose lines at the first share of a cache, and keeps none past the last.
constexpr std::array kUsable = {0.5, 0.8, 1.1};
// The hardware follows this many streams, and needs runs of about this many bytes to get ahead.
constexpr int64_t kStreams = 16;
constexpr double kShortRun = 192;
// Bytes that a tile has to wait for come at this share of the rate from beyond the second cache.
constexpr double kAwaitedShare = 0.5;

/// How much of a tile of an operand lies in one piece of memory.
double contiguous_bytes(const Operand& operand, const PerAxis& tile) {
  double bytes = operand.bytes;
  for (const Operand::Dimension& dimension : std::views::reverse(operand.dimensions)) {
    if (dimension.is_gathered) break;
    const double width = dimension.width(tile);
    bytes *= width;
    if (width < real(dimension.extent)) break;
  }
  return bytes;
}

}  // namespace

// What follows a panel's last slice is the next panel's first. A task that has several panels has
// used that already, and so has to wait for the first slices of the task after it.
double TilingModel::waiting_cycles(const Tiling& t, size_t read) const {
  const int64_t sliced = sliced_axis(t);
  const Operand& weights = p_.reads[read];
  if (!is_prefetched(read) || !weights.uses(t.vector_axis) || sliced < 0 ||
      t.slice >= p_.extents[sliced] || task_extents(t)[t.vector_axis] <= t.vectors * lanes(t))
    return 0;
  return weights.footprint(p_.extents) * real(t.slice) / real(p_.extents[sliced]) /
         (kAwaitedShare * target_.rates.far_bandwidth);
}

// Widens a tile loop by loop, from the registers outward, while it fits the cache. Each operand is
// then fetched once for each trip of the loops that remain, bar the innermost ones that leave it
// be.
double TilingModel::traffic(const Tiling& t, double capacity, bool from_far) const {
  const PerAxis task = task_extents(t);
  const int64_t sliced = sliced_axis(t);
  PerAxis tile = p_.extents;
  std::fill_n(tile.begin(), p_.rank, 1);
  if (is_spatial(t.vector_axis))
    tile[t.vector_axis] = std::min(task[t.vector_axis], t.vectors * lanes(t));
  if (t.row_axis >= 0) tile[t.row_axis] = t.rows;
  if (sliced >= 0) tile[sliced] = t.slice;
  const PerAxis registers = tile;

  std::vector<std::pair<int64_t, int64_t>> loops;  // An axis and the extent that it grows to.
  const auto add = [&](int64_t axis, const PerAxis& extents) {
    if (axis >= 0) loops.emplace_back(axis, extents[axis]);
  };
  if (t.vectors_outside == 0) add(t.vector_axis, task);
  add(is_depth_inside(t) ? depth_axis(t) : t.row_axis, task);
  add(is_depth_inside(t) ? t.row_axis : depth_axis(t), task);
  add(t.vector_axis, task);
  add(sliced, task);
  const std::vector<int64_t> outer = task_order(t);
  for (const auto& axis : std::views::reverse(outer)) add(axis, p_.extents);

  // What is read where it lies comes in whole cache lines.
  const auto lines_of = [&](const Operand& operand, bool in_place) {
    const double used = in_place ? contiguous_bytes(operand, tile) / real(target_.cache_line) : 1;
    return operand.footprint(tile) / std::min(used, 1.0);
  };
  const bool writes_in_place = !needs_transpose(t);
  std::vector<Packing> packings(p_.reads.size());
  for (size_t i = 0; i < packings.size(); ++i) packings[i] = packing_of(t, i);
  const auto written = [&] { return lines_of(p_.write, writes_in_place); };
  const auto read_by = [&](size_t i) {
    return lines_of(p_.reads[i], packings[i] == Packing::none);
  };
  const auto working_set = [&] {
    double bytes = written();
    for (size_t i = 0; i < p_.reads.size(); ++i) bytes += read_by(i);
    return bytes;
  };
  // The second cache also has to hold the weights that are on their way.
  for (size_t i = 0; from_far && i < p_.reads.size(); ++i) {
    PerAxis stretch = tile;
    if (t.vectors_outside == 0) stretch[t.vector_axis] = task[t.vector_axis];
    if (is_prefetched(i)) capacity -= p_.reads[i].footprint(stretch);
  }
  const bool keeps_any = working_set() <= capacity;
  size_t level = 0;
  for (; keeps_any && level < loops.size(); ++level) {
    const auto [axis, extent] = loops[level];
    const int64_t before = std::exchange(tile[axis], std::max(tile[axis], extent));
    if (working_set() <= capacity) continue;
    tile[axis] = before;
    break;
  }
  // What fits whole stays there from call to call.
  if (level == loops.size() && keeps_any) return 0;

  const auto fetches = [&](const Operand& operand) {
    PerAxis reach = tile;
    double trips = 1;
    bool moved = !keeps_any;
    for (const auto& [axis, extent] : std::span(loops).subspan(level)) {
      if (extent <= reach[axis]) continue;
      if (moved || operand.uses(axis)) trips *= real(extent) / real(reach[axis]);
      reach[axis] = extent;
      moved = true;
    }
    return trips;
  };
  double bytes = 2 * written() * fetches(p_.write);
  for (size_t i = 0; i < p_.reads.size(); ++i) {
    const Operand& read = p_.reads[i];
    double waste = 1;
    const bool scattered = sliced >= 0 && real(std::abs(read.strides[sliced])) > 2 * kShortRun;
    if (from_far && scattered && packings[i] != Packing::ahead) {
      const bool in_runs =
          (t.slice <= kStreams && !read.is_gathered()) || packings[i] == Packing::slice;
      waste += kShortRun / contiguous_bytes(read, in_runs ? task : registers);
    }
    bytes += read_by(i) * fetches(read) * waste;
  }
  return bytes;
}

double TilingModel::cycles(const Tiling& t) const {
  const int64_t sliced = sliced_axis(t);
  double work = arithmetic_cycles(t, sliced >= 0 ? real(ceil_div(p_.extents[sliced], t.slice)) : 1);
  double packing = 0;
  for (size_t i = 0; i < p_.reads.size(); ++i) {
    packing += packing_cycles(t, i) + waiting_cycles(t, i);
    // Terms that are far apart share few sets of the first cache, and many pages.
    const Operand& read = p_.reads[i];
    const int64_t gap =
        sliced >= 0 && !read.is_gathered() ? std::abs(read.strides[sliced]) * read.bytes : 0;
    if (packing_of(t, i) == Packing::none && t.slice > kStreams && gap >= 2 * target_.cache_line &&
        gap * t.slice > target_.l1_bytes) {
      work *= gap * t.slice > target_.l2_bytes / 2 ? 1.4 : 1.08;
    }
  }
  double near = 0;
  double far = 0;
  for (const double share : kUsable) {
    near += traffic(t, share * real(target_.l1_bytes), false) / target_.rates.near_bandwidth /
            kUsable.size();
    far += traffic(t, share * real(target_.l2_bytes), true) / target_.rates.far_bandwidth /
           kUsable.size();
  }
  // Fetching mostly overlaps with arithmetic, the less so the further the data is.
  work = std::max({work, near, far}) + 0.08 * near + 0.2 * std::min(far, work) + packing +
         30 * task_count(t);
  return t.parallel != 0 ? shared_cycles(work, p_, task_extents(t), target_) : work;
}

}  // namespace tw
