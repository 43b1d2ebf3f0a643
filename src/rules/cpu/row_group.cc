#include "rules/cpu/row_group.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "analysis/blocks.h"
#include "analysis/edges.h"
#include "rules/cpu/rules.h"
#include "rules/cpu/tasks.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// A register tile uses each load about this often.
constexpr int64_t kLeastUses = 6;
// A smaller tile does not pay for its loops, and is read back before its stores have finished.
constexpr double kLeastTileElements = 128;

/// Whether a tile leaves an operand of a contraction too few of its uses to fill the registers.
bool loses_reuse(const Profile& p, const PerAxis& tile) {
  return any_of(p.reads, [&](const Operand& read) {
    double all = 1;
    double kept = 1;
    for (size_t axis = 0; axis < p.rank; ++axis) {
      if (read.uses(axis)) continue;
      all *= real(p.extents[axis]);
      kept *= real(tile[axis]);
    }
    return p.is_reduced(read) && kept < std::min(all, real(kLeastUses));
  });
}

/// Puts first the axes that both operands of a contraction have, wherever the result keeps them.
/// Rows along one of those would share nothing.
void put_batches_first(const StageGraph& graph, RowGroup& group, size_t member) {
  const Profile& p = graph.nodes[member].profile;
  if (!p.is_contraction()) return;
  std::ranges::stable_partition(group.axes, [&](size_t axis) {
    const size_t own = group.members.at(member).at(axis).axis;
    return all_of(p.reads,
                  [&](const Operand& read) { return !p.is_reduced(read) || read.uses(own); });
  });
}

/// Whether a reduction would read short runs of a large operand, to leave other axes whole that its
/// own tasks could divide.
bool cuts_runs(const StageGraph& graph, const Target& target, const RowGroup& group,
               size_t member) {
  const Profile& p = graph.nodes[member].profile;
  const size_t own = group.members.at(member).at(row_axis(graph, group)).axis;
  return p.reduces() && !p.is_contraction() &&
         p.elements() >= 4 * target.threads * graph.nodes[group.root].profile.elements() &&
         any_of(p.reads, [&](const Operand& read) {
           return read.strides[own] == 1 && read.footprint(p.extents) > real(target.l2_bytes);
         });
}

/// A group is not cut short where that could leave the scores of an attention whole in memory.
size_t most_members(const StageGraph& graph, size_t root, const std::vector<bool>& taken) {
  for (size_t index = 0; index < root; ++index) {
    if (!taken[index] && graph.nodes[index].outgrows_arguments) return 4 * kMostGroupMembers;
  }
  return kMostGroupMembers;
}

}  // namespace

std::optional<Reach> follow(const Reach& reach, const StageGraph::Node& reader,
                            const Buffer& producer) {
  std::optional<Reach> result;
  Interval offsets = {Interval::kHighest, Interval::kLowest};
  const std::vector<Axis>& axes = reader.block->axes;
  Facts others;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    others.bind(axes[axis].var,
                Interval{0, axis == reach.axis ? 0 : reader.profile.extents[axis] - 1});
  }
  for (const Load* read : loads_of(*reader.block, producer)) {
    const Var& var = axes[reach.axis].var;
    // The phases of an axis are taken whole.
    const auto moved = std::ranges::find_if(read->indices, [&](const Expr& e) {
      return uses(e, var) && as_binary(e, BinaryOp::floor_mod) == nullptr;
    });
    if (moved == read->indices.end()) return std::nullopt;
    std::vector<Iterator> window;
    Linear rest(reader.edges->nearby(*moved, window));
    for (const auto& [offset, extent] : window) others.bind(offset, extent);
    const Linear own = rest.extract([&](const Linear::Term& term) { return uses(term.atom, var); });
    if (own.is_constant()) return std::nullopt;
    const Binary* quotient = as_binary(own.terms[0].atom, BinaryOp::floor_div);
    const Expr& whole = quotient != nullptr ? quotient->a : own.terms[0].atom;
    const int64_t divisor = quotient != nullptr ? as_int(quotient->b).value_or(0) : 1;
    if (own.terms.size() != 1 || own.terms[0].factor < 0 || !whole.same_as(var) || divisor <= 0)
      return std::nullopt;
    const Reach next = {static_cast<size_t>(moved - read->indices.begin()),
                        real(own.terms[0].factor) / real(divisor)};
    if (result && (result->axis != next.axis || result->scale != next.scale)) return std::nullopt;
    result = next;
    offsets = hull(offsets, others.bounds(rest));
  }
  if (!offsets.is_bounded()) return std::nullopt;
  const double step = result->scale;
  return Reach{result->axis, reach.scale * step,
               reach.halo * step + real(offsets.hi - offsets.lo) + std::min(1 - step, 0.0)};
}

std::optional<Reach> reach_from_readers(const StageGraph& graph, const RowGroup& group, size_t axis,
                                        size_t producer) {
  const StageGraph::Node& node = graph.nodes[producer];
  std::optional<Reach> all;
  for (const size_t reader : node.readers) {
    if (!group.members.contains(reader)) continue;
    const auto reach =
        follow(group.members.at(reader).at(axis), graph.nodes[reader], target_of(*node.block));
    if (!reach || (all && all->axis != reach->axis) ||
        contains(node.profile.selectors, reach->axis))
      return std::nullopt;
    if (!all || reach->halo > all->halo) all = reach;
  }
  return all;
}

size_t row_axis(const StageGraph& graph, const RowGroup& group) {
  if (group.is_shared()) return group.axes.back();
  const Profile& p = graph.nodes[group.root].profile;
  // Taken one at a time, an axis would repeat the work of a member that is coarser along it, or
  // that computes anything under a window.
  for (const size_t axis : group.axes) {
    const bool repeats = any_of(group.members, [&](const auto& member) {
      const Reach& reach = member.second.at(axis);
      return reach.scale < 1 ||
             (reach.halo > 0 && graph.nodes[member.first].profile.operations > 0);
    });
    if (repeats) return axis;
  }

  for (const auto& axis : std::views::reverse(group.axes)) {
    // A tile must have whole rows of vectors, and enough elements to pay for its loops.
    const bool keeps_rows = all_of(group.members, [&](const auto& member) {
      const Profile& stage = graph.nodes[member.first].profile;
      const size_t own = member.second.at(axis).axis;
      return own + 1 < stage.rank || stage.reduces() || group.axes.size() < p.rank;
    });
    const bool is_small = real(p.extents[axis] * p.write.strides[axis]) < kLeastTileElements &&
                          axis != group.axes.front();
    if (axis + 1 < p.rank && keeps_rows && p.write.strides[axis] > 1 && !is_small) return axis;
  }
  return group.axes.size() > 1 && group.axes.back() + 1 == p.rank && p.extents[group.axes[0]] > 1
             ? group.axes[0]
             : group.axes.back();
}

std::vector<size_t> axes_around_rows(const StageGraph& graph, const RowGroup& group) {
  std::vector<size_t> axes(group.axes.begin(),
                           std::ranges::find(group.axes, row_axis(graph, group)));
  // Where the root transposes its producers, one of its outer axes is that of their vectors.
  std::erase_if(axes, [&](size_t axis) {
    return any_of(group.members, [&](const auto& member) {
      const Profile& p = graph.nodes[member.first].profile;
      return !p.reduces() && member.second.at(axis).axis + 1 == p.rank;
    });
  });
  return axes;
}

bool reduces_along_rows(const StageGraph& graph, const RowGroup& group, size_t member) {
  return group.members.at(member).at(row_axis(graph, group)).axis >=
         graph.nodes[member].profile.rank;
}

PerAxis member_tile(const StageGraph& graph, const RowGroup& group, size_t member, int64_t rows) {
  PerAxis tile = graph.nodes[member].profile.extents;
  const size_t cut = row_axis(graph, group);
  std::vector<size_t> axes = axes_around_rows(graph, group);
  axes.push_back(cut);
  for (const size_t axis : axes) {
    const Reach& reach = group.members.at(member).at(axis);
    const double extent = std::ceil(reach.scale * real(axis == cut ? rows : 1) + reach.halo);
    tile[reach.axis] = std::clamp<int64_t>(std::llround(extent), 1, tile[reach.axis]);
  }
  return tile;
}

double count_tiles(const StageGraph& graph, const RowGroup& group, int64_t rows) {
  const Profile& p = graph.nodes[group.root].profile;
  const size_t cut = row_axis(graph, group);
  double tiles = real(ceil_div(p.extents[cut], rows));
  for (const size_t axis : axes_around_rows(graph, group)) tiles *= real(p.extents[axis]);
  return tiles;
}

double undivided_bytes(const StageGraph& graph, const RowGroup& group, size_t member,
                       bool with_constants) {
  const Profile& p = graph.nodes[member].profile;
  const size_t own = group.members.at(member).at(row_axis(graph, group)).axis;
  double bytes = 0;
  for (const Operand& read : p.reads) {
    if (!with_constants && graph.knowledge.is_constant(read.buffer)) continue;
    if (!read.uses(own)) bytes += read.footprint(member_tile(graph, group, member, 1));
  }
  return bytes;
}

RowGroup grow_row_group(const StageGraph& graph, const Target& target, size_t root,
                        const std::vector<bool>& taken, bool with_contractions) {
  RowGroup group{root};
  const Profile& last = graph.nodes[root].profile;
  for (size_t axis = 0; axis < last.rank; ++axis) {
    if (last.extents[axis] == 1 || contains(last.selectors, axis)) continue;
    group.axes.push_back(axis);
    group.members[root][axis] = {axis};
  }
  if (group.axes.empty() || (last.is_contraction() && !with_contractions)) return group;
  put_batches_first(graph, group, root);
  const size_t most = most_members(graph, root, taken);
  for (size_t index = root; index-- > 0 && group.members.size() < most;) {
    const StageGraph::Node& node = graph.nodes[index];
    if (taken[index] || node.is_pinned || node.is_constant || node.readers.empty() ||
        (node.profile.is_contraction() && !with_contractions) ||
        !all_of(node.readers, [&](size_t reader) { return group.members.contains(reader); })) {
      continue;
    }
    RowGroup grown = group;
    std::erase_if(grown.axes, [&](size_t axis) {
      const auto reach = reach_from_readers(graph, group, axis, index);
      if (reach) grown.members[index][axis] = *reach;
      return !reach;
    });
    if (grown.axes.empty()) continue;
    const bool keeps_rows = contains(grown.axes, row_axis(graph, group));
    // Of a ragged row, only the live part is ever touched.
    const bool tile_fits =
        node.is_sparse() || node.outgrows_arguments ||
        node.profile.write.footprint(member_tile(graph, grown, index, 1)) <= real(target.l2_bytes);
    const bool enough_tasks = count_tiles(graph, grown, 1) >= target.threads ||
                              map_cycles(node.profile) < 4 * target.rates.team_cycles;
    // A small reduction, such as a sum over the weights, is not worth another shape of tile.
    const bool may_reshape = node.profile.reduces() && 4 * node.profile.points() >= last.points();
    if ((keeps_rows || may_reshape) && tile_fits && enough_tasks &&
        !cuts_runs(graph, target, grown, index)) {
      group = std::move(grown);
      put_batches_first(graph, group, index);
    }
  }
  return group;
}

bool contractions_fit(const StageGraph& graph, const Target& target, const RowGroup& group) {
  // Fusing saves the traffic of what passes between the stages, and costs that of each
  // contraction's other operand: once for each thread if it stays in cache, else for each tile.
  double saved = 0;
  double undivided = 0;
  bool keeps_reuse = true;
  for (const auto& [member, reaches] : group.members) {
    const Profile& p = graph.nodes[member].profile;
    if (graph.nodes[member].outgrows_arguments && member != group.root) return true;
    if (member != group.root) saved += p.write.footprint(p.extents);
    if (!p.is_contraction()) continue;
    undivided = std::max(undivided, undivided_bytes(graph, group, member));
    keeps_reuse = keeps_reuse && !loses_reuse(p, member_tile(graph, group, member, 8 * kLeastUses));
  }
  return keeps_reuse && saved >= undivided * (undivided <= 1.5 * real(target.l2_bytes) ? 1 : 8);
}

}  // namespace tw
