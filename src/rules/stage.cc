#include "rules/stage.h"

#include <numeric>

#include "ir/rewrite.h"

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

Loops Stage::spatial_loops() const { return loops_of(axes_between(0, profile.rank)); }
Loops Stage::term_loops() const { return loops_of(axes_between(profile.rank, loops.size())); }

std::vector<size_t> axes_between(size_t first, size_t last) {
  std::vector<size_t> axes(last - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::optional<size_t> axis_moved_by(const Var& loop, const Block& block) {
  const auto own =
      std::ranges::find_if(block.axes, [&](const Axis& axis) { return uses(axis.binding, loop); });
  return own != block.axes.end() ? std::optional<size_t>(own - block.axes.begin()) : std::nullopt;
}

BlockRef factor_axis(Script& script, const Stage& stage, size_t axis, int64_t length) {
  const LoopRef parts = script.split(stage.loops[axis], {length})[0];
  script.reorder(concatenated({{parts}, stage.loops_of(axes_between(0, axis))}));
  return script.apply<prim::Rfactor>(parts, 0);
}

}  // namespace tw
