#include "rules/stage.h"

#include <numeric>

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

Loops Stage::loops_of(const std::vector<size_t>& axes) const {
  return mapped(axes, [&](size_t axis) { return loops[axis]; });
}

Loops Stage::spatial_loops() const { return loops_of(axes_between(0, profile.rank)); }
Loops Stage::term_loops() const { return loops_of(axes_between(profile.rank, loops.size())); }

std::vector<size_t> axes_between(size_t first, size_t last) {
  std::vector<size_t> axes(last - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

BlockRef factor_axis(Script& script, const Stage& stage, size_t axis, int64_t length) {
  const LoopRef parts = script.split(stage.loops[axis], {length})[0];
  script.reorder(concatenated({{parts}, stage.loops_of(axes_between(0, axis))}));
  return script.apply<prim::Rfactor>(parts, 0);
}

}  // namespace tw
