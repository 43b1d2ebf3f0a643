
#include "analysis/find.h"
#include "arith/facts.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"

namespace tw {

Func name_task_indices(Func func) {
  if (func.sizes.empty()) return func;
  Facts facts(func);
  func.body = rewrite<For>(std::move(func.body), [&](Ref<For> loop) -> Stmt {
    if (loop->kind != LoopKind::parallel) return loop;
    const Facts::Scope scope(facts, loop);
    std::vector<Expr> of_task = {loop->var};
    Substitution names;
    Stmt body = rewrite<Binary>(std::move(loop.edit().body), [&](Ref<Binary> node) -> Expr {
      if (as_division(node) == nullptr || node->a.type() != DType::index || as_int(node->b) ||
          !facts.depends_only_on_sizes(node->b) || !contains_equal(of_task, node->a))
        return node;
      // It will be computed even where the conditions around it do not hold.
      if (!facts.proves(lt(0, node->b))) return node;
      const char* name = node->op == BinaryOp::floor_div ? "outer" : "inner";
      return of_task.emplace_back(find_or_add_let(names, name, std::move(node)));
    });
    loop.edit().body = with_lets(names, std::move(body));
    return loop;
  });
  return func;
}

}  // namespace tw
