
#include "analysis/conditions.h"
#include "rules/cpu/rules.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kVectorsInTask = 64;

}  // namespace

void schedule_plainly(Script& script, BlockRef block) {
  const Ref<Block> stage = script.get(block);
  const Profile profile = profile_of(script.func(), *stage, script.target());
  Loops loops = script.loops(block);
  if (loops.empty()) return;

  // Lanes would keep a ragged loop from stopping at its bound, and threads would repeat a scatter.
  const std::vector<Limit> limits = limits_of(script.func(), *stage);
  const bool is_regular = stage->role != BlockRole::update && loops.size() == stage->axes.size();
  const size_t rank = profile.rank;
  Loops tasks(loops.begin(), loops.begin() + static_cast<ptrdiff_t>(is_regular ? rank : 1));
  if (is_regular && limits.empty()) {
    script.refusal_of([&] {
      const size_t along = rank > 0 ? rank - 1 : loops.size() - 1;
      const Loops cut = script.split(loops[along], {kVectorsInTask, profile.lanes});
      Loops order(loops.begin() + static_cast<ptrdiff_t>(along) + 1, loops.end());
      order.push_back(cut[2]);
      script.reorder(order);
      script.apply<prim::Vectorize>(cut[2]);
      if (rank > 0) tasks.back() = cut[0];
    });
  }
  const auto is_exact = [](const Limit& limit) { return limit.kind == Limit::Kind::exact; };
  if (script.target().threads <= 1 || map_cycles(profile) < script.target().rates.team_cycles ||
      any_of(limits, is_exact))
    return;
  for (; !tasks.empty(); tasks.pop_back()) {
    if (!script.refusal_of([&] { script.apply<prim::Parallel>(script.fuse(tasks)); })) return;
  }
}

}  // namespace tw
