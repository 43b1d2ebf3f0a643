// The rule that computes several stages together, a tile of rows at a time, so that what passes
// between them stays in cache: softmax, normalisation, attention, their gradients, pipelines of
// stencils.

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <vector>

#include "analysis/blocks.h"
#include "rules/cpu/row_model.h"
#include "rules/cpu/rules.h"
#include "rules/cpu/shared_passes.h"
#include "rules/cpu/tasks.h"
#include "rules/rewrite_tensorize.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// Windows slide where tiles would repeat this share of their rows, and a row of this many elements
// is long beside finding its place in a circular buffer.
constexpr double kLeastRepeated = 0.1;
constexpr int64_t kShortestSlidingRow = 256;
// In a pass along the columns, rows are too short for the hardware to get ahead in.
constexpr int64_t kShortRowsAhead = 2;

/// The first stage of a tile only waits for memory, and a long formula only computes. So the
/// formula fetches what it reads from far away that many `rows` ahead: in the next tile, if it
/// takes them whole.
void prefetch_rows(Script& s, const StageGraph& graph, const RowGroup& group, const Stage& stage,
                   const Decided& rows) {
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

/// The loops that the members of a group share.
struct Nest {
  Loops tasks;
  LoopRef tiles;
};

/// How the tiles of one batch are shared out among tasks.
struct Division {
  /// What splits the rows into three loops, of which the last is over those of a tile.
  std::vector<Decided> sizes;
  int64_t repeats;        ///< The tiles of a task.
  bool has_tasks = true;  ///< If not, one takes them all.
  bool in_turn = false;   ///< Whether the tasks are the second loop, and not the first.

  LoopRef tasks(const Loops& split) const { return split[in_turn ? 1 : 0]; }
  LoopRef tiles(const Loops& split) const { return split[in_turn ? 0 : 1]; }
};

class RowRule {
 public:
  RowRule(Script& script, const StageGraph& graph, const RowGroup& group)
      : s_(script), graph_(graph), group_(group), cut_(row_axis(graph, group)) {
    for (const auto& [member, reaches] : group.members) {
      blocks_[member] = s_.block(graph.nodes[member].block->name);
      if (reduces_along_rows(graph, group, member)) summed_.push_back(member);
    }
  }

  void apply(bool may_slide) {
    const Stage root(s_, blocks_.at(group_.root));
    const bool has_contraction = any_of(group_.members, [&](const auto& member) {
      return graph_.nodes[member.first].profile.is_contraction();
    });
    const std::vector<RowGroup> inner = decide_inner_groups(has_contraction ? kTallTile : 1);
    const RowModel model(graph_, s_.target(), group_, inner);
    const bool parallel = decide_parallel(s_, root, model.cycles(model.granule()));
    Decided rows = s_.decide(root.label("tile_rows"), model.heights(parallel));
    const std::vector<size_t> rolling =
        may_slide && inner.empty() ? decide_rolling(root, rows.value) : std::vector<size_t>();
    if (!rolling.empty()) rows = s_.decide(root.label("sliding_rows"), 4, {1, 2, 8});
    const Division division = decide_division(root, model, rows, parallel, !rolling.empty());

    std::vector<BlockRef> totals;
    const Nest nest = place(group_, [&](size_t result) {
      if (!division.has_tasks) return cut_rows(graph_, group_, result, rows);
      if (!contains(summed_, result)) return cut_tasks(result, division);
      totals.push_back(blocks_.at(result));
      return cut_partial_results(result, division);
    });
    const LoopRef task =
        nest.tasks.empty() ? s_.apply<prim::AddUnitLoop>(nest.tiles) : nest.tasks.back();
    const StageGraph tile = inner.empty() ? graph_ : graph_of_tile(graph_, group_, rows.value);
    for (const RowGroup& columns : inner) share_columns(tile, columns);

    for (const auto& [member, block] : std::views::reverse(blocks_)) {
      const Stage stage(s_, block);
      if (!stage.profile.reduces())
        prefetch_rows(s_, graph_, group_, stage, inner.empty() ? rows : kShortRowsAhead);
      const StageGraph::Node& node = graph_.nodes[member];
      if (group_.is_shared() && node.is_output && node.readers.empty() && !node.profile.reduces())
        decide_streaming(s_, stage, node.profile);
      // All that such a member reads is its tile's own.
      const bool is_summed = contains(summed_, member);
      schedule_stage(s_, graph_.knowledge, stage,
                     is_summed ? Setting{nest.tiles} : Setting{task, division.repeats});
    }
    for (const size_t member : rolling) s_.apply<prim::RollingBuffer>(blocks_.at(member), 0);
    if (parallel && !nest.tasks.empty()) s_.parallel(nest.tasks);
    for (const BlockRef total : totals) schedule_stage(s_, graph_.knowledge, Stage(s_, total), {});
  }

 private:
  /// The members whose windows slide, so that no tile computes the rows that the last one left.
  std::vector<size_t> decide_rolling(const Stage& root, int64_t rows) {
    std::vector<size_t> rolling;
    double halo = 0;
    double bytes = 0;
    for (const auto& [member, reaches] : group_.members) {
      const Profile& p = graph_.nodes[member].profile;
      const Reach& reach = reaches.at(cut_);
      // The tiles of a reduction, and vectors, span several rows.
      if (group_.is_shared() || p.reduces() || reach.scale < 1) return {};
      if (reach.halo == 0 || p.rank == 1) continue;
      if (reach.axis + 1 + p.components.size() >= p.rank) return {};
      rolling.push_back(member);
      bytes += p.write.footprint(member_tile(graph_, group_, member, rows));
      halo = std::max(halo, reach.halo / reach.scale);
    }
    const bool has_long_rows = root.profile.write.strides[cut_] >= kShortestSlidingRow;
    const bool pays = has_long_rows &&
                      (halo >= kLeastRepeated * real(rows) || bytes > real(s_.target().l2_bytes));
    return !rolling.empty() && s_.decide_whether(root.label("slide"), pays) ? rolling
                                                                            : std::vector<size_t>();
  }

  Division decide_division(const Stage& root, const RowModel& model, const Decided& rows,
                           bool parallel, bool slides) {
    if (summed_.empty()) {
      const Decided tiles =
          s_.decide(root.label("task_tiles"), slides ? model.sliding_tiles(rows.value, parallel)
                                                     : model.task_tiles(rows.value, parallel));
      return {{tiles, rows}, tiles.value};
    }
    const Decided parts = s_.decide(root.label("parts"), model.parts(rows.value, parallel));
    const int64_t repeats = ceil_div(root.profile.extents[cut_], rows.value * parts.value);
    // Where the tasks take the tiles in turn, their partial results do not grow in number with an
    // open size, and a triangle is shared out evenly. But memory is fetched less well.
    const bool in_turn = !s_.is_fixed(root.loops[cut_]) || any_of(summed_, [&](size_t result) {
      return store_of(*graph_.nodes[result].block).value.as<Select>() != nullptr;
    });
    return {{in_turn ? parts : repeats, rows}, repeats, parts.value > 1, in_turn};
  }

  /// The passes along the columns of a tile of about that many rows.
  std::vector<RowGroup> decide_inner_groups(int64_t rows) {
    std::vector<RowGroup> groups;
    // A loop that stages share runs through all the room of a ragged row.
    if (any_of(group_.members, [&](const auto& m) { return graph_.nodes[m.first].is_sparse(); }))
      return groups;
    const StageGraph tile = graph_of_tile(graph_, group_, rows);
    for (SharedPass& pass : find_passes_in_tile(tile, s_.target(), group_)) {
      if (s_.decide_whether(graph_.nodes[pass.group.root].block->name + ".columns", pass.pays))
        groups.push_back(std::move(pass.group));
    }
    return groups;
  }

  void share_columns(const StageGraph& tile, const RowGroup& group) {
    const Decided columns = s_.decide(tile.nodes[group.root].block->name + ".tile_columns",
                                      RowModel(tile, s_.target(), group, {}).heights(false));
    place(group, [&](size_t result) { return cut_rows(tile, group, result, columns); });
  }

  /// Brings the members into one nest, from the last to the first. `tiled` cuts a result's loops.
  Nest place(const RowGroup& group, FunctionRef<Nest(size_t)> tiled) {
    Nest nest = tiled(group.root);
    for (const auto& [member, reaches] : std::views::reverse(group.members)) {
      if (member == group.root) continue;
      if (!group.is_result(member)) {
        s_.compute_at(blocks_.at(member), nest.tiles);
        continue;
      }
      nest.tiles = s_.apply<prim::Merge>(Loops{tiled(member).tiles, nest.tiles});
      const Loops around = s_.loops(blocks_.at(member));
      const auto end = around.end() - std::ssize(s_.get(blocks_.at(member))->axes) - 1;
      nest.tasks = {end - std::ssize(nest.tasks), end};
    }
    return nest;
  }

  /// A result's own loops, which are cut so that it keeps one for each axis.
  struct Cut {
    Loops tasks;
    Loops inner;
  };

  Nest finish(const Cut& loops, LoopRef tiles) {
    s_.reorder(concatenated({loops.tasks, {tiles}, loops.inner}));
    return {loops.tasks, tiles};
  }

  /// Where an axis of a member is in its block, which has two more once it holds partial results.
  size_t own_axis(const RowGroup& group, size_t member, size_t axis) const {
    const size_t own = group.members.at(member).at(axis).axis;
    if (!contains(factored_, member)) return own;
    return own + (own < group_.members.at(member).at(cut_).axis ? 1 : 2);
  }

  Cut cut_batches(const StageGraph& graph, const RowGroup& group, size_t result) {
    Cut loops = {.inner = s_.own_loops(blocks_.at(result))};
    for (const size_t axis : axes_around_rows(graph, group))
      loops.tasks.push_back(s_.take_outer(loops.inner[own_axis(group, result, axis)], 1));
    return loops;
  }

  /// With no tasks but the batches.
  Nest cut_rows(const StageGraph& graph, const RowGroup& group, size_t result,
                const Decided& rows) {
    Cut loops = cut_batches(graph, group, result);
    const size_t axis = own_axis(group, result, row_axis(graph, group));
    return finish(loops, s_.take_outer(loops.inner[axis], rows));
  }

  Nest cut_tasks(size_t result, const Division& division) {
    Cut loops = cut_batches(graph_, group_, result);
    LoopRef& rows = loops.inner[own_axis(group_, result, cut_)];
    const Loops split = s_.split(rows, division.sizes);
    rows = split.back();
    loops.tasks.push_back(division.tasks(split));
    return finish(loops, division.tiles(split));
  }

  /// The partial results take the member's place. Their axes are the task, and then the member's
  /// own with the tile before its rows.
  Nest cut_partial_results(size_t result, const Division& division) {
    const size_t axis = own_axis(group_, result, cut_);
    Loops order = s_.own_loops(blocks_.at(result));
    const Loops split = s_.split(order[axis], division.sizes);
    order.resize(axis);
    s_.reorder(concatenated({{division.tasks(split)}, order, {division.tiles(split)}}));
    const BlockRef total = blocks_.at(result);
    blocks_[result] = s_.apply<prim::Rfactor>(division.tasks(split), 0);
    // The total only adds the partial results up.
    if (tensorize_mark(*s_.get(total))) s_.apply<prim::Unannotate>(total, kTensorizeMark);
    factored_.push_back(result);

    Cut loops = cut_batches(graph_, group_, result);
    loops.tasks.push_back(s_.take_outer(loops.inner[0], 1));
    return finish(loops, s_.take_outer(loops.inner[axis + 1], 1));
  }

  Script& s_;
  const StageGraph& graph_;
  const RowGroup& group_;
  size_t cut_;
  std::map<size_t, BlockRef> blocks_;
  std::vector<size_t> summed_;    // The results that reduce along the rows.
  std::vector<size_t> factored_;  // Those whose blocks are by now of their partial results.
};

}  // namespace

void schedule_rows(Script& script, const StageGraph& graph, const RowGroup& group) {
  // Only the rules of legality know for sure whether windows slide.
  if (script.refusal_of([&] { RowRule(script, graph, group).apply(true); }))
    RowRule(script, graph, group).apply(false);
}

}  // namespace tw
