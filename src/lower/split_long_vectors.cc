#include <utility>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "lower/vectors.h"

namespace tw {

Stmt in_vectors(For loop, int lanes) {
  const Var outer = new_var(loop.var->name + "_0");
  const Var lane = new_var(loop.var->name + "_1");
  Stmt body = rewrite<Block>(std::move(loop.body), [&](Ref<Block> block) {
    if (block->role != BlockRole::tile) block.edit().guard.push_back(lt(loop.var, loop.extent));
    return block;
  });
  body = For{lane, lanes, LoopKind::vectorized,
             substitute(std::move(body), {{loop.var, outer * lanes + lane}})};
  return For{outer, ceil_div(loop.extent, lanes), LoopKind::serial, std::move(body),
             loop.prefetches};
}

Func split_long_vectors(Func func, const Target& target) {
  func.body = rewrite<For>(std::move(func.body), [&](Ref<For> node) -> Stmt {
    if (node->kind != LoopKind::vectorized ||
        as_int(node->extent).value_or(kMaxExtent) <= kMostLanes)
      return node;
    return in_vectors(std::move(node).take(), target.lanes(DType::f32));
  });
  return func;
}

}  // namespace tw
