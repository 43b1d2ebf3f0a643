#include "analysis/blocks.h"
#include "ir/build.h"
#include "lower/passes.h"

namespace tw {

Func open_blocks(Func func) {
  func.body = rewrite<Block>(std::move(func.body), [](Ref<Block> node) {
    const std::vector<Expr> conditions = conditions_of(*node);
    const Substitution bindings = bindings_of(*node);
    return guarded(conditions, substitute(std::move(node).take().body, bindings));
  });
  return func;
}

}  // namespace tw
