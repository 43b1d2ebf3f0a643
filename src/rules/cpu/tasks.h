// Sharing a stage's work among threads, at all the sizes that its schedule will serve.
#pragma once

#include <optional>
#include <vector>

#include "rules/stage.h"

namespace tw {

/// Where a stage's loops stand.
struct Setting {
  /// Set if they are inside a task already: the loop of which each iteration is one. Copies that
  /// serve the whole task can go there.
  std::optional<LoopRef> task;
  /// How many times a task runs them.
  int64_t repeats = 1;

  bool is_nested() const { return task.has_value(); }
};

/// Sizes that cut `count` into nearly equal parts, largest first.
std::vector<int64_t> even_sizes(int64_t count);

/// The cycles for `work` cycles that are shared out as equal tasks.
double shared_cycles(double work, double tasks, const Target& target);

/// Decides whether work of that many cycles goes to the pool.
bool decide_parallel(Script& script, const Stage& stage, double cycles);

/// Whether the axis's extent depends on an open size.
inline bool is_open(const Profile& p, size_t axis) { return p.shortest[axis] < p.extents[axis]; }

/// How many tiles of that size an open axis costs, at its typical extent. The last tile of each
/// extent is partly idle, and costs as much as a whole one.
double mean_tiles(const Profile& p, size_t axis, int64_t tile);

/// As `shared_cycles`, for tasks of these extents. Along an open axis they divide most extents
/// unevenly, and shorter ones have fewer of them.
double shared_cycles(double work, const Profile& p, const PerAxis& task, const Target& target);

}  // namespace tw
