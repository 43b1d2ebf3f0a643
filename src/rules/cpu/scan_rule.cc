
#include <algorithm>
#include <bit>
#include <ranges>

#include "analysis/blocks.h"
#include "rules/axis_loops.h"
#include "rules/cpu/rules.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// A thread's part of a row should be several cache lines.
constexpr int64_t kNarrowestColumns = 64;
// From one step's result to the next's.
constexpr double kStepLatency = 4;

/// Each step is a row of vectors.
void scan_rows(Script& s, const ScanAxes& axes, size_t last) {
  const Stage& stage = axes.stage;
  const Profile& p = stage.profile;
  const int threads = s.target().threads;
  const auto is_outer = [&](size_t axis) { return axis != last; };
  const std::vector<size_t> outer = filtered(axes.free, is_outer);
  const bool has_columns = contains(axes.free, last) && p.extents[last] >= 2 * kNarrowestColumns;
  const bool shares_steps = !has_columns && p.points(outer) < threads;
  const bool parallel =
      decide_parallel(s, stage, map_cycles(p) / (shares_steps ? real(p.extents[axes.along]) : 1));

  Loops tasks = axes.of(outer);
  LoopRef row = stage.loops[last];
  if (parallel && has_columns && p.points(outer) < 2 * threads) {
    const int64_t parts = s.decide(stage.label("parts"), threads, {2 * threads, 4 * threads}).value;
    const Loops cut = s.split(row, {round_up(ceil_div(p.extents[last], parts), kNarrowestColumns)});
    tasks.push_back(cut[0]);
    row = cut[1];
  }
  const int64_t lanes =
      std::min<int64_t>(p.lanes, std::bit_ceil(static_cast<uint64_t>(p.extents[last])));
  const int64_t most = ceil_div(p.extents[last], lanes);
  const Loops vectors =
      s.split(row, {s.decide(stage.label("unroll"), std::min<int64_t>(most, 4), {1, 2, 8}), lanes});
  Loops inner = axes.of(filtered(axes.coupled, is_outer));
  inner.push_back(vectors[0]);
  s.reorder(concatenated({tasks, {stage.loops[axes.along]}, inner, {vectors[1], vectors[2]}}));
  s.unroll(vectors[1]);
  s.vectorize(vectors[2]);
  if (parallel) s.parallel(shares_steps ? Loops{inner[0]} : tasks);
}

/// The steps lie side by side in memory. Each waits for the last, so a few rows alternate, and a
/// few steps pass their results on in registers.
void scan_along_rows(Script& s, const ScanAxes& axes) {
  const Stage& stage = axes.stage;
  const Profile& p = stage.profile;
  Loops tasks = axes.of(axes.free);
  const bool parallel =
      p.points(axes.free) > 1 && decide_parallel(s, stage, p.points() * (p.operations + 1) / 2);
  Loops unrolled;
  // With no other row to hide it, the trip through memory after each run of steps shows.
  const int64_t run = p.points(axes.free) == 1 && p.operations <= 4 ? 64 : 8;
  const Loops steps =
      s.split(stage.loops[axes.along],
              {axes.coupled.empty() ? s.decide(stage.label("steps"), run, {2, 4, 8, 16}) : 1});
  if (!tasks.empty()) {
    const int64_t rows = p.extents[axes.free.back()] / (parallel ? s.target().threads : 1);
    const int64_t wanted = p.operations > 2 * kStepLatency ? 2 : 4;
    const Loops cut = s.split(
        tasks.back(),
        {s.decide(stage.label("rows"), std::clamp<int64_t>(rows, 1, wanted), {1, 2, 4, 8})});
    tasks.back() = cut[0];
    unrolled.push_back(cut[1]);
  }
  s.reorder(concatenated({tasks, steps, axes.of(axes.coupled), unrolled}));
  unrolled.push_back(steps[1]);
  for (const LoopRef loop : unrolled) s.unroll(loop);
  if (parallel) s.parallel(tasks);
}

void scan_with_reductions(Script& s, const Knowledge& knowledge, const ScanNest& nest) {
  const auto blocks = mapped(nest.stages, [&](const std::string& name) { return s.block(name); });
  if (any_of(blocks, [&](BlockRef block) { return is_sort(store_of(*s.get(block)).reducer); }))
    return;
  Loops tasks = s.loops(blocks.back());
  const LoopRef steps = tasks[nest.outer_loops];
  tasks.resize(nest.outer_loops);
  double rows = 1;
  for (const LoopRef loop : tasks) rows *= real(estimate(s.func(), s.get(loop)->extent));
  double cycles = 0;
  for (const BlockRef block : blocks)
    cycles += map_cycles(profile_of(s.func(), *s.get(block), s.target()));

  // Placed again, each stage has a loop of its own for each axis, as the other rules want.
  s.reverse_compute_at(blocks.back(), steps);
  for (const BlockRef block : blocks | std::views::reverse | std::views::drop(1))
    s.compute_at(block, steps);
  const bool parallel =
      rows >= s.target().threads && rows > 1 && decide_parallel(s, Stage(s, blocks.back()), cycles);
  Setting setting = {.repeats = estimate(s.func(), s.get(steps)->extent)};
  if (parallel) setting.task = tasks.back();
  for (const BlockRef block : blocks) schedule_stage(s, knowledge, Stage(s, block), setting);
  if (parallel) s.parallel(tasks);
}

}  // namespace

void schedule_scan(Script& script, const Knowledge& knowledge, const ScanNest& nest) {
  if (nest.stages.size() > 1) {
    scan_with_reductions(script, knowledge, nest);
    return;
  }
  const ScanAxes axes(script, script.block(nest.stages[0]), nest.axis);
  const PerAxis& extents = axes.stage.profile.extents;
  size_t last = extents.size() - 1;
  while (last > nest.axis && extents[last] == 1) --last;
  if (last == nest.axis) {
    scan_along_rows(script, axes);
  } else {
    scan_rows(script, axes, last);
  }
}

void schedule_sort(Script& script, const Stage& stage) {
  const Profile& p = stage.profile;
  const Loops rows(stage.loops.begin(), stage.loops.end() - 2);
  const double places = real(p.extents[p.rank - 1]);
  const double cycles = p.elements() / places * (real(p.extents.back()) + 200 * places);
  if (p.elements() > places && decide_parallel(script, stage, cycles)) script.parallel(rows);
}

}  // namespace tw
