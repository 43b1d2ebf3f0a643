#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/gpu/passes.h"
#include "lower/walks.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// Each level doubles the code under it.
constexpr int kDeepestPeeling = 2;

/// Whether the facts settle a condition on `var` that is around arithmetic.
bool loses_a_test(const Stmt& s, const Var& var, Facts& facts) {
  const Facts::Scope scope(facts, s);
  if (const auto* branch = s.as<If>(); branch != nullptr && has_reduction(s)) {
    const auto is_settled = [&](const Expr& e) { return uses(e, var) && facts.proves(e); };
    if (any_of(conjuncts(branch->condition), is_settled)) return true;
  }
  bool found = false;
  each_child(s, [&](const Stmt& child) { found = found || loses_a_test(child, var, facts); });
  return found;
}

Stmt peel(Stmt s, int depth, Facts& facts) {
  const auto* loop = s.as<For>();
  if (loop != nullptr && depth < kDeepestPeeling && loop->kind == LoopKind::serial &&
      as_int(loop->extent) >= 2) {
    For steady = *loop;
    steady.extent = loop->extent - 1;
    if (loses_a_test(steady, loop->var, facts)) {
      Stmt last = substitute(loop->body, {{loop->var, steady.extent}});
      return peel(simplify(seq({std::move(steady), std::move(last)}), facts), depth + 1, facts);
    }
  }
  const Facts::Scope scope(facts, s);
  return map_children(std::move(s),
                      [&](Stmt child) { return peel(std::move(child), depth, facts); });
}

}  // namespace

Func peel_tails(Func func) {
  Facts facts(func);
  func.body = peel(std::move(func.body), 0, facts);
  return func;
}

}  // namespace tw::gpu
