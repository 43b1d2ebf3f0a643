#include "rules/axis_loops.h"

#include <algorithm>

#include "analysis/blocks.h"
#include "ir/build.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kTypicalTerms = 64;

/// Whether a condition on the axis alone keeps the stage to a part of it.
bool is_cut_short(const Block& block, const Var& axis) {
  const auto* choice = store_of(block).value.as<Select>();
  return choice != nullptr && any_of(conjuncts(choice->condition), [&](const Expr& condition) {
           const std::vector<Axis> used = axes_used_by(condition, block);
           return !holds_data(condition) && used.size() == 1 && used[0].var == axis;
         });
}

}  // namespace

ScatterAxes::ScatterAxes(Script& script, BlockRef block) : stage(script, block) {
  const Ref<Block> node = script.get(block);
  stage.profile = profile_of(script.func(), *node, script.target());
  for (const LoopRef loop : Loops(stage.loops))
    stage.loops[order.emplace_back(axis_moved_by(script.get(loop)->var, *node).value())] = loop;
  const std::vector<Limit> limits = limits_of(script.func(), *node);
  for (const Limit& limit : limits) append(sources, limit.sources);
  for (const size_t axis : order) {
    const auto own = filtered(limits, [&](const Limit& limit) { return limit.axis == axis; });
    const bool is_spatial = axis < stage.profile.rank;
    if (is_spatial &&
        any_of(own, [](const Limit& limit) { return limit.kind == Limit::Kind::exact; })) {
      addressed.push_back(axis);
      continue;
    }
    work *= real(typical_terms(stage.profile, limits, axis));
    if (!is_spatial) {
      terms.push_back(axis);
    } else if (own.empty() &&
               (axis + 1 == stage.profile.rank || !is_cut_short(*node, node->axes[axis].var))) {
      free.push_back(axis);
    }
  }
}

int64_t typical_terms(const Profile& profile, const std::vector<Limit>& limits, size_t axis) {
  int64_t count = profile.extents[axis];
  for (const Limit& limit : limits) {
    if (limit.axis != axis) continue;
    if (limit.kind == Limit::Kind::exact) return 1;
    if (count >= kEndlessExtent) return kTypicalTerms;
    if (!limit.has_start) continue;
    // Rows with a start of their own most often share the axis out among them.
    for (const size_t source : limit.sources) count /= profile.extents[source];
    break;
  }
  return std::max<int64_t>(count, 1);
}

}  // namespace tw
