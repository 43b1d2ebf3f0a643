// The search among a model's graph decisions: its layouts, and which layers share a kernel.
//
// Each round changes many decisions at once, no two of which touch the same step. The old plan and
// the new are raced, and each change is judged by the time of the steps that it touches. So a round
// costs one plan, however many decisions it tries.
#pragma once

#include <functional>

#include "tune/trial_run.h"

namespace tw {

/// The model's blueprint under those pins.
using Replan = std::function<Blueprint(const program::GraphPins&)>;

struct GraphSearch {
  Replan replan;
  /// As `TrialRun::time`.
  std::function<std::vector<Seconds>(const std::vector<Plan>&, Timed)> time;
  int trials;  ///< The most changes to try.
  /// Once it says so, the round that is under way is given up.
  std::function<bool()> should_stop;
  /// If so, the latest race may have been cut short.
  std::function<bool()> is_cancelled = [] { return false; };
};

struct CompiledModel {
  Blueprint blueprint;
  Routines routines;

  Plan plan() const { return link(blueprint, routines); }
};

struct FoundGraph {
  CompiledModel best;  ///< Its pins have every decision that has been settled.
  int trials = 0;
  double gain = 1;  ///< Its speed over that of the model that the search began with.
};

/// Tries the decisions that `start` has no pin for. It keeps the changes only if, together, they
/// make the whole model faster. Kernels get their stored schedules, or else the default.
FoundGraph search_graph(CompiledModel start, const Database& database, const GraphSearch& search);

}  // namespace tw
