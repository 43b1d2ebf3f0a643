#include <algorithm>

#include "analysis/blocks.h"
#include "rules/axis_loops.h"
#include "rules/gpu/rules.h"
#include "rules/gpu/steps.h"
#include "rules/scan_nest.h"
#include "rules/stage_graph.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// Each owner of a part of a scatter's target reads all the subscripts.
constexpr int64_t kMostOwners = 64;
constexpr int64_t kMostCopies = 4096;
// Fewer terms do not pay for a private copy of the target, however small.
constexpr double kLeastPrivateTerms = 64;

/// Gives each iteration of `outer`, the outermost loops of the stage, a thread.
void bind_each(Script& s, const Stage& stage, const Loops& outer, double count) {
  const Loops all = s.loops(stage.block);
  const LoopRef joined = joined_loop(s, outer, all.empty() ? LoopOrBlock(stage.block) : all[0]);
  const int64_t most = threads_for(s, count);
  bind_whole(
      s, joined,
      s.decide(stage.label("threads"), std::min<int64_t>(most, 64), powers_of_two(32, most)));
}

void launch_scatter(Script& s, BlockRef block, bool may_privatise) {
  ScatterAxes axes(s, block);
  Stage& stage = axes.stage;
  const Profile& p = stage.profile;
  const double wanted = resident_threads(device(s)) / 4 / p.points(axes.free);
  const bool is_short_of_threads = wanted >= 2 && !axes.addressed.empty() && !axes.terms.empty();
  if (may_privatise && is_short_of_threads && reduces(*s.get(block)) &&
      p.extents[axes.terms[0]] < kEndlessExtent) {
    const double affordable = std::min(axes.work / std::max(p.elements(), kLeastPrivateTerms),
                                       real(p.extents[axes.terms[0]]));
    const int64_t copies =
        std::min(power_of_two_above(std::min(wanted, affordable / 2)), kMostCopies);
    if (copies > kMostOwners / 4) {
      // Neighbouring threads take neighbouring terms.
      const Loops cut = s.split(stage.loops[axes.terms[0]], {copies});
      launch_scatter(s, s.apply<prim::Rfactor>(cut[1], 0), false);
      launch_scatter(s, block, false);
      return;
    }
  }
  Loops outer;
  double count = p.points(axes.free);
  if (may_privatise && is_short_of_threads) {
    const size_t axis = axes.addressed[0];
    const int64_t owners = std::min({power_of_two_above(wanted), kMostOwners, p.extents[axis]});
    outer.push_back(s.take_outer(stage.loops[axis], ceil_div(p.extents[axis], owners)));
    count *= real(owners);
  }
  std::ranges::sort(axes.free);
  append(outer, stage.loops_of(axes.free));
  const auto others = filtered(axes.order, [&](size_t axis) {
    return !contains(axes.free, axis) && !contains(axes.addressed, axis);
  });
  s.reorder(concatenated({outer, stage.loops_of(others), stage.loops_of(axes.addressed)}));
  bind_each(s, stage, outer, count);
}

void launch_scan(Script& s, const ScanNest& nest) {
  const auto blocks = mapped(nest.stages, [&](const ScanStage& own) { return s.block(own.name); });
  const auto is_scalar = [&](BlockRef block) {
    return store_of(*s.get(block)).indices.size() <= nest.axes.size();
  };
  // A thread runs a scan of its own where a step has no other elements to share out.
  const bool is_apart = nest.has_inner_steps || all_of(blocks, is_scalar);
  const std::vector<size_t> inner = is_apart ? nest.inner_free() : std::vector<size_t>();
  const Loops loops = share_loops(s, nest, inner);
  std::vector<size_t> free = nest.outer_free();
  append(free, inner);
  const Loops outer = picked(loops, free);
  s.reorder(concatenated({outer, picked(loops, nest.steps())}));
  if (is_apart) {
    bind_each(s, Stage(s, blocks.back()), outer, nest.points(free));
    return;
  }
  // The threads of a block share each step, and wait for one another before the next.
  const LoopRef outermost = s.loops(blocks[0])[0];
  for (const BlockRef block : blocks) {
    const Ref<Block> node = s.get(block);
    const Loops all = s.loops(block);
    const Loops own =
        filtered(Loops(all.begin() + static_cast<ptrdiff_t>(nest.shared), all.end()),
                 [&](LoopRef each) { return drives(s.get(each)->var, *node, AxisKind::spatial); });
    if (own.empty() || is_sort(store_of(*node).reducer)) continue;
    const LoopRef whole = s.fuse(own);
    bind(s, s.split(whole, {threads_for(s, real(estimate(s.func(), s.get(whole)->extent)))})[1],
         ThreadAxis::thread_x);
  }
  bind(s, joined_loop(s, outer, outermost), ThreadAxis::block_x);
}

/// Threads that shared a row would have to agree on its bounds.
bool has_ragged_rows(const Func& func, const StageGraph::Node& node) {
  return any_of(limits_of(func, *node.block), [&](const Limit& limit) {
    const auto is_spatial = [&](size_t axis) { return axis < node.profile.rank; };
    return !is_spatial(limit.axis) && limit.kind != Limit::Kind::exact &&
           (node.profile.extents[limit.axis] >= kEndlessExtent ||
            any_of(limit.sources, is_spatial));
  });
}

}  // namespace

void launch_ordered_stages(Script& s) {
  const StageGraph graph(s);

  for (const ScanNest& nest : scan_nests(s.func())) launch_scan(s, nest);
  for (const StageGraph::Node& node : graph.nodes) {
    if (node.is_launched) continue;
    if (node.form == StageForm::scatter) {
      launch_scatter(s, s.block(node.block->name), true);
    } else if (node.form == StageForm::sort) {
      const Stage stage(s, *node.block);
      const Profile& p = stage.profile;
      bind_each(s, stage, stage.loops_of(axes_between(0, p.rank - 1)),
                p.elements() / real(p.extents[p.rank - 1]));
    } else if (node.form == StageForm::regular && has_ragged_rows(s.func(), node)) {
      bind_plainly(s, Stage(s, *node.block));
    }
  }
}

}  // namespace tw::gpu
