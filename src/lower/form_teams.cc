#include "ir/rewrite.h"
#include "lower/passes.h"

namespace tw {

Func form_teams(Func func, const Target& target) {
  func.body = rewrite<For>(std::move(func.body), [&](Ref<For> loop) -> Stmt {
    if (loop->kind != LoopKind::parallel) return loop;
    if (target.threads > 1) return Team{loop->extent, std::move(loop)};
    loop.edit().kind = LoopKind::serial;
    return loop;
  });
  return func;
}

}  // namespace tw
