#include "rules/cpu/row_model.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "rules/cpu/rules.h"
#include "rules/cpu/tasks.h"
#include "rules/rewrite_tensorize.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// An inner group is expected to take about this many columns at a time.
constexpr double kInnerColumns = 256;
// The partial results of all tasks take more than this only to give each thread a task.
constexpr double kMostPartialBytes = 16 << 20;
// A tile that takes this much scratch memory gets no taller, once it has rows to reuse operands.
constexpr double kMostTileBytes = 16 << 20;
constexpr int64_t kLeastTallRows = 24;
// The hardware fetches ahead in this many long rows side by side.
constexpr double kRowsFetchedAtOnce = 6;
// The cycles that the hardware takes to get ahead in a new run of memory.
constexpr double kNewRunCycles = 60;
// In cache, a run costs only the start and the end of its loop.
constexpr double kCachedRunCycles = 15;

/// How much of one dimension of a stage the `tiles` of its readers need.
int64_t extent_read(const StageGraph& graph, const std::map<size_t, PerAxis>& tiles, size_t stage,
                    size_t dimension) {
  const StageGraph::Node& node = graph.nodes[stage];
  double most = 1;
  for (const size_t reader : node.readers) {
    for (const Operand& read : graph.nodes[reader].profile.reads) {
      if (read.buffer != node.profile.write.buffer) continue;
      const Operand::Dimension& along = read.dimensions[dimension];
      most = std::max(most, along.is_gathered ? real(along.extent)
                                              : along.width(tiles.at(reader)) + along.margin);
    }
  }
  return std::llround(most);
}

/// The extents of each member for a tile of `rows`. Under a band, as in attention over a window, a
/// member's columns are also only those that the tile's rows read.
std::map<size_t, PerAxis> member_tiles(const StageGraph& graph, const RowGroup& group,
                                       int64_t rows) {
  std::map<size_t, PerAxis> tiles;
  for (const auto& [member, reaches] : std::views::reverse(group.members)) {
    PerAxis& tile = tiles[member] = member_tile(graph, group, member, rows);
    if (group.is_result(member)) continue;
    const Profile& p = graph.nodes[member].profile;
    for (size_t d = 0; d < p.rank; ++d) {
      if (tile[d] == p.extents[d])
        tile[d] = std::min(tile[d], extent_read(graph, tiles, member, d));
    }
  }
  return tiles;
}

}  // namespace

RowModel::RowModel(const StageGraph& graph, const Target& target, const RowGroup& group,
                   const std::vector<RowGroup>& inner)
    : graph_(graph), target_(target), group_(group), cut_(row_axis(graph, group)) {
  for (const auto& [member, reaches] : group.members) {
    if (graph.nodes[member].profile.is_contraction())
      undivided_ += undivided_bytes(graph, group, member);
  }
  for (const RowGroup& columns : inner) {
    const size_t axis = columns.axes.back();
    // One step along an axis of blocks is many columns.
    double block = 1;
    for (const auto& member : columns.members)
      block = std::max(block, member.second.at(axis).scale);
    for (const auto& [member, reaches] : columns.members) {
      const Reach& reach = reaches.at(axis);
      columns_[member] = {reach.axis, std::llround(std::ceil(kInnerColumns / block * reach.scale))};
    }
  }
}

int64_t RowModel::granule() const {
  int64_t rows = 1;
  for (const auto& [member, reaches] : group_.members)
    rows = std::max<int64_t>(rows, std::llround(1 / reaches.at(cut_).scale));
  return rows;
}

double RowModel::live_bytes(size_t member, PerAxis tile) const {
  const Profile& p = graph_.nodes[member].profile;
  if (const auto found = columns_.find(member); found != columns_.end()) {
    const auto& [axis, extent] = found->second;
    tile[axis] = std::min(tile[axis], extent);
  }
  double bytes = reduces_along_rows(graph_, group_, member) ? 0 : p.write.footprint(tile);
  for (const Operand& read : p.reads) {
    if (group_.is_shared() && !p.is_contraction() &&
        read.uses(group_.members.at(member).at(cut_).axis))
      bytes = std::max(bytes, read.footprint(tile));
  }
  return bytes;
}

double RowModel::tile_bytes(int64_t rows) const {
  double bytes = 0;
  for (const auto& [member, reaches] : group_.members) {
    if (!group_.is_result(member))
      bytes += live_bytes(member, member_tile(graph_, group_, member, rows));
  }
  return bytes;
}

double RowModel::contraction_cycles(size_t member, const Profile& tile) const {
  // Its other operand comes by again for each tile, and the register tile is about six rows high.
  const size_t own = group_.members.at(member).at(cut_).axis;
  const double undivided = undivided_bytes(graph_, group_, member);
  const double height = real(tile.extents[own]);
  const double idle_rows = height < 4 ? 4 - height : tile.extents[own] % 6 != 0 ? 1 : 0;
  double waste = own + 2 == tile.rank ? (height + idle_rows) / height : 1;
  // Or it is two tile registers high.
  if (const TileRegisters* tiles = marked_tiles(*graph_.nodes[member].block);
      tiles != nullptr && own + 2 >= tile.rank)
    waste = real(round_up(tile.extents[own], 2 * tiles->rows)) / height;
  return tile.points() * tile.operations / tile.lanes / target_.fma_units * waste +
         undivided / (undivided_ > real(target_.l2_bytes) / 2 ? 30 : 80);
}

double RowModel::waiting_cycles(size_t member, const Profile& tile) const {
  const size_t axis = group_.members.at(member).at(cut_).axis;
  double cycles = 0;
  for (const Operand& read : tile.reads) {
    const auto writes_it = [&](size_t producer) {
      return group_.members.contains(producer) &&
             graph_.nodes[producer].profile.write.buffer == read.buffer;
    };
    if (!read.uses(axis)) continue;
    const double bytes = read.footprint(tile.extents);
    const double row = bytes / real(tile.extents[axis]);
    const double runs = read.strides[axis] == 1 ? row / read.bytes : 1;
    if (any_of(graph_.nodes[member].producers, writes_it)) {
      cycles = std::max(cycles, (runs - 1) * kCachedRunCycles);
      continue;
    }
    const double ahead = std::max(real(target_.l1_bytes) / 2, kRowsFetchedAtOnce * row);
    cycles = std::max(cycles, (runs - 1) * kNewRunCycles + std::max(bytes - ahead, 0.0) / 20);
  }
  return cycles;
}

double RowModel::cycles(int64_t rows) const {
  double cycles = 0;
  double passing = 0;
  double largest = 0;
  double live = 0;
  double waiting = 0;
  const std::map<size_t, PerAxis> tiles = member_tiles(graph_, group_, rows);
  for (const auto& [member, reaches] : group_.members) {
    Profile p = graph_.nodes[member].profile;
    p.extents = tiles.at(member);
    const double bytes = live_bytes(member, p.extents);
    live += bytes;
    largest = std::max(largest, bytes);
    passing += std::max(bytes, p.write.footprint(p.extents));
    const size_t own = reaches.at(cut_).axis;
    // Its results are loaded and stored again in each tile.
    if (own >= p.rank) cycles += p.write.footprint(p.extents) / (p.is_contraction() ? 8 : 16);
    if (group_.is_shared() && !p.is_contraction())
      waiting = std::max(waiting, waiting_cycles(member, p));
    if (p.is_contraction()) {
      cycles += contraction_cycles(member, p);
      continue;
    }
    const bool has_lanes = !p.reduces() || (p.rank > 1 && any_of(p.reads, [&](const Operand& read) {
                                              return read.strides[own] == 1;
                                            }));
    if (own + 1 + p.components.size() == p.rank && has_lanes)
      p.extents[own] = round_up(p.extents[own], p.lanes);
    // A reduction takes its rows four or eight at a time.
    if (p.reduces() && own < p.rank && p.extents[own] > 4)
      p.extents[own] = round_up(p.extents[own], 8);
    cycles += map_cycles(p) / 2 + (p.reduces() ? 60 : 25);
  }
  live = std::min(live, 3 * largest);
  if (live > real(target_.l1_bytes) / 2) cycles += passing / 40;
  if (live > real(target_.l2_bytes) / (group_.is_shared() ? 1 : 2)) cycles += passing / 8;
  if (live > real(target_.team_l3_bytes()) / 2 / target_.threads) cycles += passing / 3;
  return (cycles + waiting) * count_tiles(graph_, group_, rows);
}

double RowModel::shared(double cycles, int64_t rows) const {
  PerAxis task = root().extents;
  for (const size_t axis : group_.axes) {
    if (axis <= cut_ || group_.is_shared()) task[axis] = axis == cut_ ? rows : 1;
  }
  return shared_cycles(cycles, root(), task, target_);
}

double RowModel::packing_cycles() const {
  double packing = 0;
  for (const auto& [member, reaches] : group_.members) {
    if (graph_.nodes[member].profile.is_contraction())
      packing += undivided_bytes(graph_, group_, member, false) / 10;
  }
  return packing;
}

std::vector<Option> RowModel::heights(bool parallel) const {
  const int64_t extent = root().extents[cut_];
  const int64_t unit = granule();
  std::vector<Option> options;
  for (const int64_t count : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 1024, 4096}) {
    // Along an open axis, a tile that just fits one extent would suit no other.
    const int64_t most = is_open(root(), cut_) ? count : ceil_div(extent, unit);
    const int64_t rows = std::min(count, most) * unit;
    options.push_back({rows, parallel ? shared(cycles(rows), rows) : cycles(rows)});
    if (rows >= extent || (count >= kLeastTallRows && tile_bytes(rows) > kMostTileBytes)) break;
  }
  return options;
}

std::vector<Option> RowModel::task_tiles(int64_t rows, bool parallel) const {
  const double packing = packing_cycles();
  if (packing == 0) return {{1, 0}};
  const double work = cycles(rows);
  return mapped(even_sizes(ceil_div(root().extents[cut_], rows)), [&](int64_t tiles) {
    const double all = work + packing * count_tiles(graph_, group_, rows * tiles);
    return Option{tiles, parallel ? shared(all, rows * tiles) : all};
  });
}

std::vector<Option> RowModel::sliding_tiles(int64_t rows, bool parallel) const {
  // Each task starts with a whole window, and then computes only new rows.
  double first = 0;
  double each = 0;
  for (const auto& [member, reaches] : group_.members) {
    Profile p = graph_.nodes[member].profile;
    p.extents = member_tile(graph_, group_, member, rows);
    const Reach& reach = reaches.at(cut_);
    const double repeated = std::min(reach.halo / real(p.extents[reach.axis]), 1.0);
    first += repeated * map_cycles(p) / 2;
    each += (1 - repeated) * map_cycles(p) / 2;
  }
  return mapped(even_sizes(ceil_div(root().extents[cut_], rows)), [&](int64_t tiles) {
    const double all = each * count_tiles(graph_, group_, rows) +
                       first * count_tiles(graph_, group_, rows * tiles);
    return Option{tiles, parallel ? shared(all, rows * tiles) : all};
  });
}

std::vector<Option> RowModel::parts(int64_t rows, bool parallel) const {
  if (!parallel) return {{1, 0}};
  double partial = 0;
  for (const size_t result : group_.results) {
    const Profile& p = graph_.nodes[result].profile;
    if (reduces_along_rows(graph_, group_, result)) partial += p.write.footprint(p.extents);
  }
  const int64_t tiles = ceil_div(root().extents[cut_], rows);
  const double batches = count_tiles(graph_, group_, root().extents[cut_]);
  const double work = cycles(rows);
  std::vector<Option> options;
  for (int64_t count = 1; count <= 8 * target_.threads;
       count += count < target_.threads ? 1 : count) {
    const double stored = count > 1 ? partial * real(count) : 0;
    const double tasks = batches * real(count);
    if (count > tiles || (stored > kMostPartialBytes && tasks - batches >= target_.threads)) break;
    const double uneven = real(round_up(tiles, count)) / real(tiles);
    options.push_back({count, shared_cycles(work * uneven + packing_cycles() * tasks + stored / 4,
                                            tasks, target_)});
  }
  return options;
}

}  // namespace tw
