// The tuner's entry: one queue of tasks that share one budget.
//
//   queue           divides the budget, and gives each task to
//   search_loop     which asks "search/" for candidates, and hands them to a
//   measurer        here or on a cluster/, which builds them. Its
//   ranking         decides what to time and to check, and has the
//   runner          do that in a worker/ process, with the inputs and checks of check/.
//
// A model's `graph_search` comes first, since it settles what the kernels are.
// `kernel_records` stores what is found; for a model, only what wins its `model_race`.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/blueprint.h"
#include "tune/graph_search.h"
#include "tune/options.h"

namespace tw {

struct TuneResult {
  Blueprint blueprint;  ///< With the graph decisions that were kept.
  /// For each kernel, the schedules that were kept. `compile_kernels` takes them.
  std::vector<TunedVariants> tuned;
  Routines routines;  ///< Of a model: those compiled, as they were raced.
  int trials = 0;
  double seconds = 0;
  /// Of one call, with the default schedules and with the kept ones. For a lone kernel with ranges,
  /// they are geometric means over the sizes timed. Both are 0 if nothing was.
  double default_us = 0;
  double best_us = 0;
  std::map<std::string, int> rejected;  ///< From reason to count.
  bool cancelled = false;
  bool stored = true;  ///< Whether the database has all that was kept, or faster schedules.
};

/// Searches on from what is stored, and stores what it keeps. Each kernel gets a share of the
/// budget that follows its share of the time, and that goes to the parts of its range that have had
/// least.
///
/// `options.tensors` are samples of the blueprint's inputs. Only a lone kernel takes a user's
/// space, and throws `NotTunable`; a model warns of a kernel that cannot be tuned. Without
/// `replan`, its graph decisions stay as they are.
TuneResult tune(Blueprint blueprint, const Database& database, const TuneOptions& options,
                const Replan& replan = {});

}  // namespace tw
