#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/passes.h"

namespace tw {
namespace {

// Code generation takes seconds for this many nodes, and the result outgrows any instruction cache.
constexpr int64_t kMostUnrolledNodes = 400000;

}  // namespace

Func unroll_loops(Func func) {
  func.body = rewrite<For>(std::move(func.body), [](Ref<For> loop) -> Stmt {
    if (loop->kind != LoopKind::unrolled) return loop;
    const int64_t count = *as_int(loop->extent);
    int64_t nodes = 0;
    visit_exprs(loop->body, [&](const Expr&) { nodes += count; });
    if (nodes > kMostUnrolledNodes) {
      fail("unrolling the loop '{}' would make over {} operations; unroll fewer or shorter loops",
           loop->var->name, kMostUnrolledNodes);
    }
    std::vector<Stmt> copies;
    copies.reserve(count);
    for (int64_t i = 0; i < count; ++i) copies.push_back(substitute(loop->body, {{loop->var, i}}));
    return seq(std::move(copies));
  });
  return func;
}

}  // namespace tw
