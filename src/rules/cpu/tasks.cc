#include "rules/cpu/tasks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/integers.h"
#include "support/lists.h"
#include "target/team_cost.h"

namespace tw {
namespace {

/// Shares of the typical extent. What is much shorter is left to another schedule.
constexpr std::array kShares = {1.0, 0.83, 0.62, 0.47, 0.33};

int64_t extent_at(const Profile& p, size_t axis, double share) {
  if (!is_open(p, axis)) return p.extents[axis];
  return std::max<int64_t>(p.shortest[axis],
                           std::llround(std::ceil(share * real(p.extents[axis]))));
}

/// The mean share of its typical work that the stage has. It is 1 if no extent is open.
double mean_share(const Profile& p) {
  double total = 0;
  for (const double share : kShares) {
    double part = 1;
    for (size_t axis = 0; axis < p.extents.size(); ++axis) {
      part *= real(extent_at(p, axis, share)) / real(p.extents[axis]);
    }
    total += part;
  }
  return total / kShares.size();
}

/// A region has no more threads than tasks.
double team_cycles(const Target& target, double tasks) {
  const double size = std::min(tasks, real(target.threads));
  return target.rates.team_cycles * relative_team_cost(size) / relative_team_cost(target.threads);
}

}  // namespace

std::vector<int64_t> even_sizes(int64_t count) {
  std::vector<int64_t> sizes;
  for (int64_t parts = 1; parts < 2 * count; parts *= 2) {
    add_once(sizes, ceil_div(count, parts));
    if (parts > 1) add_once(sizes, ceil_div(count, parts + parts / 2));
  }
  add_once(sizes, int64_t{1});
  return sizes;
}

double shared_cycles(double work, double tasks, const Target& target) {
  const int threads = target.threads;
  if (threads <= 1 || tasks <= 1) return work;
  // With few tasks, a worker that is late or slow holds up the rest.
  constexpr double kStraggle = 0.06;
  return work / tasks * (std::ceil(tasks / threads) + kStraggle) + team_cycles(target, tasks);
}

bool decide_parallel(Script& script, const Stage& stage, double cycles) {
  const Target& target = script.target();
  const int threads = target.threads;
  cycles *= mean_share(stage.profile);
  if (threads <= 1 || cycles < target.rates.team_cycles / 2) return false;
  if (cycles > 40 * target.rates.team_cycles) return true;
  return script
             .decide(stage.label("parallel"),
                     {{0, cycles}, {1, cycles / threads + target.rates.team_cycles}})
             .value != 0;
}

double mean_tiles(const Profile& p, size_t axis, int64_t tile) {
  double total = 0;
  for (const double share : kShares) {
    const int64_t extent = extent_at(p, axis, share);
    // Only where the extents are few does it matter which of them the tile happens to divide.
    const double tiles = p.extents[axis] <= 4 * tile
                             ? real(ceil_div(extent, tile))
                             : (real(extent) + real(tile - 1) / 2) / real(tile);
    total += tiles * real(p.extents[axis]) / real(extent);
  }
  return total / kShares.size();
}

double shared_cycles(double work, const Profile& p, const PerAxis& task, const Target& target) {
  double total = 0;
  for (const double share : kShares) {
    double part = 1;   // Of the typical work.
    double whole = 1;  // The same for a task that is not at an edge.
    double tasks = 1;
    for (size_t axis = 0; axis < p.extents.size(); ++axis) {
      const int64_t extent = extent_at(p, axis, share);
      const double count = real(ceil_div(extent, task[axis]));
      const double length =
          is_open(p, axis) ? real(std::min(task[axis], extent)) : real(extent) / count;
      part *= real(extent) / real(p.extents[axis]);
      whole *= length / real(p.extents[axis]);
      tasks *= count;
    }
    const double even = shared_cycles(work * part, tasks, target);
    if (p.shortest == p.extents) return even;
    // The others wait for half of a whole task, or for all of it if each thread has just one.
    const double idle = (whole - part / tasks) * (tasks <= target.threads ? 1 : 0.5);
    total += (even + work * idle) / part;
  }
  return total / kShares.size();
}

}  // namespace tw
