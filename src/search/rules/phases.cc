#include "search/rules/phases.h"

#include "analysis/blocks.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "support/integers.h"

namespace tw {

void split_phases(Script& script, Stage& stage) {
  Block phase = *script.get(stage.block);
  const auto* choice = store_of(phase).value.as<Select>();
  Substitution spread;
  PerAxis extents = stage.profile.extents;
  for (size_t axis = 0; choice != nullptr && axis < stage.profile.rank; ++axis) {
    const Var& var = phase.axes[axis].var;
    const int64_t period = period_of(choice->condition, var);
    if (period == 1 || extents[axis] < 2 * period) continue;
    const Loops cut = script.split(stage.loops[axis], {period});
    stage.loops[axis] = cut[0];
    stage.phases.push_back(cut[1]);
    extents[axis] = ceil_div(extents[axis], period);
    spread.emplace_back(var, var * period);
  }
  if (spread.empty()) return;
  Facts nothing;
  phase.body = simplify(substitute(phase.body, spread), nothing);
  stage.profile = profile_of(script.func(), phase, script.target());
  stage.profile.extents = std::move(extents);
}

}  // namespace tw
