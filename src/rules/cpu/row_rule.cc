#include "rules/cpu/row_rule.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "analysis/blocks.h"
#include "rules/cpu/rules.h"
#include "rules/cpu/tasks.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// Each step on a loop rewrites all the stages in it, so a long pipeline is cut into several groups.
constexpr size_t kMostMembers = 12;

/// Where the reach of a root axis in `reader` leads in `producer`, if to one dimension.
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
    const auto moved =
        std::ranges::find_if(read->indices, [&](const Expr& e) { return uses(e, var); });
    if (moved == read->indices.end()) return std::nullopt;
    Linear rest(*moved);
    const Linear own = rest.extract([&](const Linear::Term& term) { return uses(term.atom, var); });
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

/// The axis that is cut into tiles. Those before it are taken one at a time, and the rest whole.
size_t row_axis(const StageGraph& graph, const RowGroup& group) {
  const Profile& p = graph.nodes[group.root].profile;
  // Taken one at a time, an axis would repeat the work of a member that is coarser along it, or
  // that is a sum under a window.
  for (const size_t axis : group.axes) {
    const bool repeats = any_of(group.members, [&](const auto& member) {
      const Reach& reach = member.second.at(axis);
      return reach.scale < 1 || (reach.halo > 0 && graph.nodes[member.first].profile.reduces());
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
    if (axis + 1 < p.rank && keeps_rows && p.write.strides[axis] > 1) return axis;
  }
  return group.axes.size() > 1 && group.axes.back() + 1 == p.rank && p.extents[group.axes[0]] > 1
             ? group.axes[0]
             : group.axes.back();
}

/// The axes that are taken one at a time, from the outermost.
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

/// The extents of a member for a tile of `rows`.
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

/// The bytes of the operands of a contraction that do not divide along the rows.
double undivided_bytes(const StageGraph& graph, const RowGroup& group, size_t member,
                       bool with_constants = true) {
  const Profile& p = graph.nodes[member].profile;
  const size_t own = group.members.at(member).at(row_axis(graph, group)).axis;
  double bytes = 0;
  for (const Operand& read : p.reads) {
    if (!with_constants && graph.knowledge.is_constant(read.buffer)) continue;
    if (!read.uses(own)) bytes += read.footprint(member_tile(graph, group, member, 1));
  }
  return bytes;
}

double count_tiles(const StageGraph& graph, const RowGroup& group, int64_t rows) {
  const Profile& p = graph.nodes[group.root].profile;
  const size_t cut = row_axis(graph, group);
  double tiles = real(ceil_div(p.extents[cut], rows));
  for (const size_t axis : axes_around_rows(graph, group)) tiles *= real(p.extents[axis]);
  return tiles;
}

/// The cycles of one thread: the work, halos and partial vectors included; a fixed cost for each
/// stage of a tile; and the traffic once a tile outgrows a cache.
double group_cycles(const StageGraph& graph, const Target& target, const RowGroup& group,
                    int64_t rows) {
  double cycles = 0;
  double passing = 0;
  double largest = 0;
  for (const auto& [member, reaches] : group.members) {
    Profile p = graph.nodes[member].profile;
    p.extents = member_tile(graph, group, member, rows);
    const double bytes = p.write.footprint(p.extents);
    passing += bytes;
    largest = std::max(largest, bytes);
    const size_t own = reaches.at(row_axis(graph, group)).axis;
    if (p.is_contraction()) {
      // Its other operand comes by again for each tile, and the register tile is about six rows
      // high.
      const double undivided = undivided_bytes(graph, group, member);
      const double height = real(p.extents[own]);
      const double waste =
          own + 2 == p.rank ? (height + (p.extents[own] % 6 != 0 ? 1 : 0)) / height : 1;
      cycles += p.points() * p.operations / p.lanes / target.fma_units * waste;
      cycles += undivided / (undivided > real(target.l2_bytes) / 2 ? 30 : 80);
      continue;
    }
    if (own + 1 == p.rank && !p.reduces()) p.extents[own] = round_up(p.extents[own], p.lanes);
    // A reduction takes its rows four or eight at a time.
    if (p.reduces() && own < p.rank && p.extents[own] > 4)
      p.extents[own] = round_up(p.extents[own], 8);
    cycles += map_cycles(p) / 2 + (p.reduces() ? 60 : 25);
  }
  const double live = std::min(passing, 3 * largest);
  if (live > real(target.l1_bytes) / 2) cycles += passing / 40;
  if (live > real(target.l2_bytes) / 2) cycles += passing / 8;
  if (live > real(target.l3_bytes) / 2 / target.threads) cycles += passing / 3;
  return cycles * count_tiles(graph, group, rows);
}

/// The first stage of a tile only waits for memory, and a long formula only computes. So the
/// formula fetches the next tile's rows of what it reads from far away.
void prefetch_next_tile(Script& s, const StageGraph& graph, const RowGroup& group,
                        const Stage& stage, const Decided& rows) {
  const auto is_stage = [&](const auto& member) {
    return graph.nodes[member.first].block->name == stage.name;
  };
  const auto& [member, reaches] = *std::ranges::find_if(group.members, is_stage);
  const Profile& whole = graph.nodes[member].profile;
  const size_t axis = reaches.at(row_axis(graph, group)).axis;
  if (whole.operations < kLongFormula || axis + 1 == whole.rank) return;
  for (const Operand& read : whole.reads) {
    const double bytes = read.footprint(whole.extents);
    if (find_param(s.func(), read.buffer) == nullptr || !read.uses(axis) ||
        read.strides[whole.rank - 1] != 1 ||
        bytes < real(s.target().l2_bytes * s.target().threads)) {
      continue;
    }
    if (s.decide_whether(stage.label("prefetch"), true))
      s.apply<prim::PrefetchAhead>(stage.loops[axis], read.buffer->name, rows.operand());
    return;
  }
}

}  // namespace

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
  for (size_t index = root; index-- > 0 && group.members.size() < kMostMembers;) {
    const StageGraph::Node& node = graph.nodes[index];
    if (taken[index] || node.is_pinned || node.is_constant || node.readers.empty() ||
        (node.profile.is_contraction() && !with_contractions) ||
        !all_of(node.readers, [&](size_t reader) { return group.members.contains(reader); })) {
      continue;
    }
    RowGroup grown = group;
    std::erase_if(grown.axes, [&](size_t axis) {
      std::optional<Reach> all;
      for (const size_t reader : node.readers) {
        const auto reach =
            follow(group.members[reader][axis], graph.nodes[reader], target_of(*node.block));
        if (!reach || (all && all->axis != reach->axis) ||
            contains(node.profile.selectors, reach->axis))
          return true;
        if (!all || reach->halo > all->halo) all = reach;
      }
      grown.members[index][axis] = *all;
      return false;
    });
    if (grown.axes.empty()) continue;
    const bool keeps_rows = contains(grown.axes, row_axis(graph, group));
    // Of a ragged row, only the live part is ever touched.
    const bool tile_fits =
        node.live_points * 64 < node.profile.points() ||
        node.profile.write.footprint(member_tile(graph, grown, index, 1)) <= real(target.l2_bytes);
    const bool enough_tasks = count_tiles(graph, grown, 1) >= target.threads ||
                              map_cycles(node.profile) < 4 * kTeamCycles;
    if ((keeps_rows || node.profile.reduces()) && tile_fits && enough_tasks) {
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
  for (const auto& [member, reaches] : group.members) {
    const Profile& p = graph.nodes[member].profile;
    if (member != group.root) saved += p.write.footprint(p.extents);
    if (p.is_contraction()) undivided = std::max(undivided, undivided_bytes(graph, group, member));
  }
  return saved >= undivided * (undivided <= 1.5 * real(target.l2_bytes) ? 1 : 8);
}

void schedule_rows(Script& script, const StageGraph& graph, const RowGroup& group) {
  const Target& target = script.target();
  const Stage root(script, *graph.nodes[group.root].block);
  const size_t cut = row_axis(graph, group);
  const int64_t extent = root.profile.extents[cut];
  // A tile must not split an element of a member that is coarser than the root.
  int64_t granule = 1;
  for (const auto& [member, reaches] : group.members) {
    granule = std::max<int64_t>(granule, std::llround(1 / reaches.at(cut).scale));
  }
  const bool parallel = decide_parallel(script, root, group_cycles(graph, target, group, granule));
  const auto shared = [&](double cycles, int64_t rows) {
    PerAxis task = root.profile.extents;
    for (const size_t axis : group.axes) {
      if (axis <= cut) task[axis] = axis == cut ? rows : 1;
    }
    return parallel ? shared_cycles(cycles, root.profile, task, target.threads) : cycles;
  };
  std::vector<Option> heights;
  for (const int64_t count : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 1024, 4096}) {
    // Along an open axis, a tile that just fits one extent would suit no other.
    const int64_t most = is_open(root.profile, cut) ? count : ceil_div(extent, granule);
    const int64_t rows = std::min(count, most) * granule;
    heights.push_back({rows, shared(group_cycles(graph, target, group, rows), rows)});
    if (rows >= extent) break;
  }
  const Decided rows = script.decide(root.label("tile_rows"), std::move(heights));

  // Each task packs its own copy of what its contractions read whole, unless that is constant.
  double packing = 0;
  for (const auto& [member, reaches] : group.members) {
    if (graph.nodes[member].profile.is_contraction())
      packing += undivided_bytes(graph, group, member, false) / 10;
  }
  Decided repeats = 1;
  if (packing > 0) {
    const double cycles = group_cycles(graph, target, group, rows.value);
    repeats =
        script.decide(root.label("task_tiles"),
                      mapped(even_sizes(ceil_div(extent, rows.value)), [&](int64_t tiles) {
                        const double tasks = count_tiles(graph, group, rows.value * tiles);
                        return Option{tiles, shared(cycles + packing * tasks, rows.value * tiles)};
                      }));
  }

  Loops tasks;
  Loops inner = root.loops;
  Loops tiles;
  std::vector<size_t> axes = axes_around_rows(graph, group);
  axes.push_back(cut);
  for (const size_t axis : axes) {
    tiles = script.split(root.loops[axis],
                         axis == cut ? std::vector{repeats, rows} : std::vector<Decided>{1});
    tasks.push_back(tiles[0]);
    inner[axis] = tiles.back();
  }
  script.reorder(concatenated({tasks, {tiles[1]}, inner}));

  std::vector<BlockRef> blocks = {root.block};
  for (auto member = std::next(group.members.rbegin()); member != group.members.rend(); ++member) {
    blocks.push_back(script.block(graph.nodes[member->first].block->name));
    script.compute_at(blocks.back(), tiles[1]);
  }
  const Setting setting = {tasks.back(), repeats.value};
  for (const BlockRef block : blocks) {
    const Stage stage(script, block);
    if (!stage.profile.reduces()) prefetch_next_tile(script, graph, group, stage, rows);
    schedule_stage(script, graph.knowledge, stage, setting);
  }
  if (parallel) script.parallel(tasks);
}

}  // namespace tw
