// What the rules hand one another.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rules/panels.h"
#include "rules/profile.h"
#include "rules/script.h"

namespace tw {

/// A block whose own loops are still one for each axis, wherever it has been placed.
struct Stage {
  /// The profile's extents are those of the loops: of a tile, if the block is computed at one.
  Stage(Script& script, BlockRef block);

  BlockRef block;
  std::string name;
  Loops loops;
  Profile profile;

  std::string label(std::string_view decision) const { return name + "." + std::string(decision); }
};

/// Where a stage's loops stand.
struct Setting {
  /// Set if they are inside a task already: the loop of which each iteration is one. Copies that
  /// serve the whole task can go there.
  std::optional<LoopRef> task;
  /// How many times a task runs them.
  int64_t repeats = 1;

  bool is_nested() const { return task.has_value(); }
};

/// What the rules know about the function as a whole, by the names of tensors.
struct Knowledge {
  std::set<std::string> constants;  ///< Constant inputs, and all that is computed from them alone.
  std::optional<Panels> panels;     ///< If set, constants are packed just so, or not at all.
};

/// Sizes that cut `count` into nearly equal parts, largest first.
std::vector<int64_t> even_sizes(int64_t count);

/// The cycles that it takes to start and join the pool's threads, when they are awake.
constexpr double kTeamCycles = 2500;

/// The cycles for `work` cycles that are shared out as equal tasks.
double shared_cycles(double work, double tasks, int threads);

/// Decides whether work of that many cycles goes to the pool.
bool decide_parallel(Script& script, const Stage& stage, double cycles);

}  // namespace tw
