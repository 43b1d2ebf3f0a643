#include <ranges>

#include "arith/facts.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "support/lists.h"

namespace tw {

Func name_task_indices(Func func) {
  if (func.sizes.empty()) return func;
  Facts facts(func);
  func.body = rewrite<For>(std::move(func.body), [&](Ref<For> loop) -> Stmt {
    if (loop->kind != LoopKind::parallel) return loop;
    const Facts::Scope scope(facts);
    facts.bind(loop->var, loop->extent);
    std::vector<Var> of_task = {loop->var};
    Substitution names;
    Stmt body = rewrite<Binary>(std::move(loop.edit().body), [&](Ref<Binary> node) -> Expr {
      const bool is_quotient = node->op == BinaryOp::floor_div;
      if ((!is_quotient && node->op != BinaryOp::floor_mod) || node->a.type() != DType::index ||
          as_int(node->b) || !facts.depends_only_on_sizes(node->b) ||
          !any_of(of_task, [&](const Var& var) { return var.same_as(node->a); })) {
        return node;
      }
      Expr value = std::move(node);
      for (const auto& [name, known] : names) {
        if (equal(known, value)) return name;
      }
      // It will be computed even where the conditions around it do not hold.
      if (!facts.proves(lt(0, value.as<Binary>()->b))) return value;
      of_task.push_back(new_var(is_quotient ? "outer" : "inner"));
      return names.emplace_back(of_task.back(), value).first;
    });
    for (const auto& [name, value] : std::views::reverse(names)) {
      body = Let{name, value, std::move(body)};
    }
    loop.edit().body = std::move(body);
    return loop;
  });
  return func;
}

}  // namespace tw
