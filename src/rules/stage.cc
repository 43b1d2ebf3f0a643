#include "rules/stage.h"

#include <cmath>

#include "rules/open_sizes.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {

Stage::Stage(Script& script, BlockRef block)
    : block(block),
      name(script.get(block)->name),
      loops(script.own_loops(block)),
      profile(profile_of(script.func(), *script.get(block), script.target())) {
  for (size_t axis = 0; axis < loops.size(); ++axis) {
    const Expr extent = script.get(loops[axis])->extent;
    profile.extents[axis] = estimate(script.func(), extent);
    profile.shortest[axis] = shortest(script.func(), extent);
  }
}

std::vector<int64_t> even_sizes(int64_t count) {
  std::vector<int64_t> sizes;
  for (int64_t parts = 1; parts < 2 * count; parts *= 2) {
    add_once(sizes, ceil_div(count, parts));
    if (parts > 1) add_once(sizes, ceil_div(count, parts + parts / 2));
  }
  add_once(sizes, int64_t{1});
  return sizes;
}

double shared_cycles(double work, double tasks, int threads) {
  if (threads <= 1 || tasks <= 1) return work;
  // With few tasks, a worker that is late or slow holds up the rest.
  constexpr double kStraggle = 0.06;
  return work / tasks * (std::ceil(tasks / threads) + kStraggle) + kTeamCycles;
}

bool decide_parallel(Script& script, const Stage& stage, double cycles) {
  const int threads = script.target().threads;
  cycles *= mean_share(stage.profile);
  if (threads <= 1 || cycles < kTeamCycles / 2) return false;
  if (cycles > 40 * kTeamCycles) return true;
  return script.decide(stage.label("parallel"), {{0, cycles}, {1, cycles / threads + kTeamCycles}})
             .value != 0;
}

}  // namespace tw
