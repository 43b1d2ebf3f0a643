#include <map>

#include "analysis/coverage.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/passes.h"

namespace tw {

Func slide_windows(Func func) {
  std::map<BlockId, Expr> guards;
  const Outline outline(func);
  for (Temp& temp : func.temps) {
    if (!temp.rolls) continue;
    const auto window = sliding_window(outline, temp.buffer);
    TW_CHECK(window.has_value());
    const auto& [min, extent] = window->range;
    const Block& writer = *outline.writers(temp.buffer)[0]->block;
    const Expr is_new = le(min + extent - window->stride, writer.axes[window->dimension].binding);
    guards[writer.id] = binary(BinaryOp::bit_or, lt(window->loop->loop->var, 1), is_new);
    // Unlike a layout from a schedule, this one puts rows that are never live together in one
    // place.
    for (size_t d = 0; d < temp.buffer->shape.size(); ++d) {
      const Var index = temp.layout.from.emplace_back(new_var("i"));
      temp.layout.to.push_back(d == window->dimension ? floor_mod(index, extent) : Expr(index));
    }
  }
  func.body = rewrite<Block>(std::move(func.body), [&](Ref<Block> block) {
    if (guards.contains(block->id)) block.edit().guard.push_back(guards[block->id]);
    return block;
  });
  return func;
}

}  // namespace tw
