#include <algorithm>

#include "analysis/blocks.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "rules/cpu/reduction_steps.h"
#include "support/integers.h"

namespace tw {

PerAxis take_one_phase(Script& script, Stage& stage) {
  Block phase = *script.get(stage.block);
  const auto* choice = store_of(phase).value.as<Select>();
  PerAxis extents = stage.profile.extents;
  PerAxis phases(extents.size(), 1);
  Substitution spread;
  for (size_t axis = 0; choice != nullptr && axis < stage.profile.rank; ++axis) {
    const Var& var = phase.axes[axis].var;
    const int64_t period = period_of(choice->condition, var);
    if (period == 1 || extents[axis] < 2 * period) continue;
    phases[axis] = period;
    extents[axis] = ceil_div(extents[axis], period);
    spread.emplace_back(var, var * period);
  }
  if (spread.empty()) return phases;
  Facts nothing;
  const Stmt body = phase.body;
  // The first phase stands for all, unless no tap reaches it.
  const size_t sources = sources_of(phase).size();
  for (int64_t offset = 0; offset < std::ranges::max(phases); ++offset) {
    Substitution shifted = spread;
    for (auto& entry : shifted) entry.second = entry.second + offset;
    phase.body = simplify(substitute(body, shifted), nothing);
    if (sources_of(phase).size() == sources) break;
  }
  if (sources_of(phase).size() < sources) return PerAxis(phases.size(), 1);
  stage.profile = profile_of(script.func(), phase, script.target());
  stage.profile.extents = std::move(extents);
  return phases;
}

}  // namespace tw
