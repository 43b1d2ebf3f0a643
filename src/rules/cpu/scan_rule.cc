// A scan takes one of three forms. In "scan_lanes.cc" each lane runs a scan of its own. Here either
// each step is work enough for vectors, or several scalar chains of steps alternate.
#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "rules/cpu/rules.h"
#include "rules/cpu/scan_plan.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// From one step's result to the next's.
constexpr double kStepLatency = 4;
// The instructions that it takes a stage to begin and end its loops.
constexpr double kStageOverhead = 24;
// Of a scalar instruction beside a vector's: more issue at once, and results stay in registers.
constexpr double kScalarCost = 0.7;
// A step of up to this many elements is unrolled.
constexpr double kMostUnrolledInStep = 16;
// A step is shared among threads only if it takes this many times as long as gathering them.
constexpr double kLeastTeamsInStep = 8;
// Stages that join a scalar scan take this many of its steps at a time, in vectors.
constexpr int64_t kJoinedSteps = 512;
// More rows than this gain nothing more from sharing the weights of a step.
constexpr int64_t kMostRowsInStep = 48;

using Names = std::vector<std::string>;

/// The axes of a stage that have more than one value in each step.
std::vector<size_t> axes_within_step(const ScanNest& nest, const ScanPart& part) {
  const auto shared = std::span(part.axes).first(nest.shared);
  return filtered(part.profile.long_axes(axes_between(0, part.profile.extents.size())),
                  [&](size_t axis) { return !contains(shared, std::optional(axis)); });
}

// Scalar chains.

double chain_cost(const ScanPlan& plan) {
  double cost = 0;
  for (const ScanPart& part : plan.own) cost += part.profile.points() * part.profile.instructions();
  return kScalarCost * cost;
}

void unroll_small_step(Script& s, const ScanNest& nest, const ScanPart& part) {
  const BlockRef block = s.block(part.name);
  const Loops all = s.loops(block);
  const Loops own(all.begin() + static_cast<ptrdiff_t>(nest.shared), all.end());
  if (nest.has_inner_steps || is_sort(store_of(*s.get(block)).reducer) ||
      part.profile.points(axes_within_step(nest, part)) > kMostUnrolledInStep ||
      !all_of(own, [&](LoopRef loop) { return s.is_fixed(loop); }))
    return;
  for (const LoopRef loop : own) s.unroll(loop);
}

/// Each step waits for the last, so a few rows alternate, and a few steps pass their results on in
/// registers. With `staggers`, the rows are those of an outer axis of steps, and the processor
/// finds the wavefront by itself.
Names scan_in_chains(Script& s, const Knowledge& knowledge, const ScanPlan& plan, bool staggers) {
  const ScanNest& nest = plan.nest;
  const std::string& name = plan.own.back().name;
  const std::vector<size_t> free = nest.outer_free();
  const Loops loops = share_loops(s, nest, {});
  Loops tasks = picked(loops, free);
  Loops steps = picked(loops, nest.steps());
  const bool parallel = nest.points(free) > 1 && plan.decide_parallel(s, chain_cost(plan) / 3);
  Loops places = steps;
  if (!nest.has_inner_steps && all_of(plan.own, [&](const ScanPart& part) {
        return !part.profile.reduces() && axes_within_step(nest, part).empty();
      })) {
    double operations = 0;
    for (const ScanPart& part : plan.own) operations += part.profile.operations;
    const int64_t wanted = operations > 2 * kStepLatency && !staggers ? 2 : 4;
    Loops unrolled;
    if (staggers || !tasks.empty()) {
      LoopRef& rows = staggers ? steps[steps.size() - 2] : tasks.back();
      const int64_t most =
          staggers ? wanted : nest.axes[free.back()].extent / (parallel ? s.target().threads : 1);
      unrolled.push_back(s.take_inner(
          rows, s.decide(name + ".rows", std::clamp<int64_t>(most, 1, wanted), {1, 2, 4, 8})));
    }
    // With no other row to hide it, the trip through memory after each run of steps shows.
    const int64_t run = staggers ? 4 : nest.points(free) == 1 && operations <= 4 ? 64 : 8;
    const Decided length = s.decide(name + ".steps", run, {2, 4, 8, 16});
    const Loops cut = plan.has_steady_companions()
                          ? s.split(steps.back(), {kJoinedSteps / length.value, length})
                          : s.split(steps.back(), {length});
    steps.pop_back();
    places = concatenated({steps, {cut[0]}});
    unrolled.insert(unrolled.begin(), cut.back());
    s.reorder(concatenated({tasks, steps, {cut.begin(), cut.end() - 1}, unrolled}));
    for (const LoopRef loop : unrolled) s.unroll(loop);
  } else {
    s.reorder(concatenated({tasks, steps}));
    for (const ScanPart& part : plan.own) unroll_small_step(s, nest, part);
  }
  if (!tasks.empty()) places.insert(places.begin(), tasks.back());
  Names joined = places.empty() ? Names() : join_at_depths(s, plan, places);
  for (const std::string& stage : joined)
    schedule_stage(s, knowledge, Stage(s, s.block(stage)), {places[0]});
  if (parallel) s.parallel(tasks);
  return joined;
}

// Steps that are scheduled as any stages are.

/// The free axes that tasks may share out. The last may have several rows in each step.
std::vector<size_t> divided_by_steps(const ScanNest& nest, const Target& target) {
  std::vector<size_t> axes = nest.outer_free();
  for (const size_t inner : nest.inner_free()) {
    if (nest.points(axes) >= target.threads || nest.axes[inner].is_unit) continue;
    axes.push_back(inner);
    break;
  }
  return axes;
}

double step_cost(const ScanPlan& plan) {
  double cost = 0;
  for (const ScanPart& part : plan.own) {
    const Profile& p = part.profile;
    const std::vector<size_t> axes = axes_within_step(plan.nest, part);
    double width = 1;
    for (const size_t axis : axes) {
      if (!p.reduces() && p.write.strides[axis] != 1) continue;
      // A tile of accumulators reuses what it loads, and a map has edges.
      const double use = !p.reduces() ? 0.7 : axis < p.rank ? 1.5 : 1;
      const int64_t vectors = ceil_div(p.extents[axis], int64_t{p.lanes});
      width = std::max(width, use * real(p.extents[axis]) / real(vectors));
    }
    cost += p.points() * (p.instructions() / width + kStageOverhead / p.points(axes));
  }
  return cost;
}

/// The bytes that the reductions of a step read alike for each value of `axis`.
double weights_in_step(const ScanPlan& plan, size_t axis) {
  double bytes = 0;
  for (const ScanPart& part : plan.own) {
    PerAxis step = part.profile.extents;
    for (const std::optional<size_t> own : std::span(part.axes).first(plan.nest.shared)) {
      if (own) step[*own] = 1;
    }
    for (const Operand& read : part.profile.reads) {
      if (part.profile.is_reduced(read) && part.axes[axis] && !read.uses(*part.axes[axis]))
        bytes += read.footprint(step);
    }
  }
  return bytes;
}

/// Threads take the rows or, if there are too few, parts of each step.
Names scan_in_steps(Script& s, const Knowledge& knowledge, ScanPlan plan) {
  const ScanNest& nest = plan.nest;
  const int threads = s.target().threads;
  const std::string& name = plan.own.back().name;
  const std::vector<size_t> free = divided_by_steps(nest, s.target());
  const std::vector<size_t> inner = filtered(free, [&](size_t a) { return a >= nest.shared; });
  const double rows = nest.points(free);
  const double weights = free.empty() ? 0 : weights_in_step(plan, free.back());
  bool parallel = rows >= threads && rows > 1 && plan.decide_parallel(s, step_cost(plan) / 2);
  // With few rows each, all threads would wait for all the weights to come from a far cache.
  if (parallel && weights > real(s.target().l2_bytes))
    parallel = s.decide_whether(name + ".by_rows", rows >= 4 * threads);

  const Loops loops = share_loops(s, nest, inner);
  Loops tasks = picked(loops, free);
  Loops steps = picked(loops, nest.steps());
  Loops tile;
  if (!free.empty() && (weights > 0 || !inner.empty())) {
    const int64_t extent = nest.axes[free.back()].extent;
    int64_t parts = parallel && rows < real(threads * extent) ? threads : 1;
    if (weights > 0) parts = round_up(ceil_div(extent, kMostRowsInStep), parts);
    tile = {s.take_inner(tasks.back(), ceil_div(extent, parts))};
  }
  s.reorder(concatenated({tasks, steps, tile}));
  s.apply<prim::Distribute>(steps.back());

  // A small table costs less than taking its readers one step at a time.
  const auto is_large = [&](const ScanPart& part) {
    return !part.is_output &&
           part.profile.write.footprint(part.profile.extents) > real(s.target().l2_bytes);
  };
  if (!any_of(plan.own, is_large)) plan.readers.clear();
  if (!tasks.empty()) steps.insert(steps.begin(), tasks.back());
  Names joined = join_at_depths(s, plan, steps);
  Setting setting = {.repeats = static_cast<int64_t>(nest.points(nest.steps()))};
  if (parallel) setting.task = tasks.back();
  Names stages = mapped(plan.own, [](const ScanPart& part) { return part.name; });
  append(stages, joined);
  for (const std::string& own : stages) {
    const Stage stage(s, s.block(own));
    // A product's weights stay in each thread's cache. What a map writes has to cross to another's.
    const bool is_short =
        (!stage.profile.reduces() || stage.profile.elements() == 1) &&
        map_cycles(stage.profile) < kLeastTeamsInStep * s.target().rates.team_cycles;
    Setting inside = setting;
    if (!parallel && is_short) inside.task = steps.back();
    schedule_stage(s, knowledge, stage, inside);
  }
  if (parallel) s.parallel(tasks);
  return joined;
}

/// As a decision, a form is one of these, or the number of the free axis that lanes take.
constexpr int64_t kInChains = -2;
constexpr int64_t kInSteps = -1;

ScanPlan plan_of(const StageGraph& graph, const Target& target, const ScanNest& nest,
                 int64_t form) {
  return {graph, target, nest,
          form == kInChains  ? nest.outer_free()
          : form == kInSteps ? divided_by_steps(nest, target)
                             : divided_by_lanes(nest, form)};
}

std::vector<Option> forms_of(Script& s, const StageGraph& graph, const ScanNest& nest) {
  bool sorts = false;
  bool is_ragged = false;
  for (const ScanStage& stage : nest.stages) {
    const Ref<Block> block = s.get(s.block(stage.name));
    sorts = sorts || is_sort(store_of(*block).reducer);
    is_ragged = is_ragged || !limits_of(s.func(), *block).empty();
  }
  std::vector<Option> forms;
  const auto offer = [&](int64_t form, const auto& cost) {
    const ScanPlan plan = plan_of(graph, s.target(), nest, form);
    forms.push_back({form, cost(plan) + plan.spill_cycles(s.target())});
  };
  for (size_t axis = nest.axes.size(); axis-- > 0 && !sorts && !is_ragged;) {
    if (nest.axes[axis].is_free && nest.axes[axis].extent > 1)
      offer(static_cast<int64_t>(axis),
            [&](const auto& plan) { return lane_scan_cost(plan, axis, s.target()); });
  }
  if (!sorts && !nest.has_inner_steps) offer(kInSteps, step_cost);
  offer(kInChains, [&](const ScanPlan& plan) {
    const double rows = nest.points(nest.outer_free()) * (nest.steps().size() > 1 ? 2 : 1);
    return chain_cost(plan) * std::sqrt(idleness(rows, s.target()));
  });
  return forms;
}

}  // namespace

std::vector<std::string> schedule_scan(Script& script, const StageGraph& graph,
                                       const ScanNest& nest) {
  const int64_t form =
      script.decide(nest.stages.back().name + ".form", forms_of(script, graph, nest)).value;
  const ScanPlan plan = plan_of(graph, script.target(), nest, form);
  const bool has_few_rows = nest.points(nest.outer_free()) < 4 * script.target().threads;
  Names joined;
  // Only the rules of legality know for sure whether loops can be mixed so.
  const auto refusal = script.refusal_of([&] {
    if (form == kInChains) {
      joined =
          scan_in_chains(script, graph.knowledge, plan, has_few_rows && nest.steps().size() > 1);
    } else {
      joined = form == kInSteps ? scan_in_steps(script, graph.knowledge, plan)
                                : scan_in_lanes(script, graph.knowledge, plan, form);
    }
  });
  if (!refusal) return joined;
  return scan_in_chains(script, graph.knowledge, plan_of(graph, script.target(), nest, kInChains),
                        false);
}

void schedule_sort(Script& script, const Stage& stage) {
  const Profile& p = stage.profile;
  const Loops rows(stage.loops.begin(), stage.loops.end() - 2);
  const double places = real(p.extents[p.rank - 1]);
  const double cycles = p.elements() / places * (real(p.extents.back()) + 200 * places);
  if (p.elements() > places && decide_parallel(script, stage, cycles)) script.parallel(rows);
}

}  // namespace tw
