#include "analysis/find.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/gpu/passes.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// Each level doubles the code under it.
constexpr int kDeepestPeeling = 2;

class Peeler {
 public:
  explicit Peeler(const Func& func) : facts_(func) {}

  Stmt run(Stmt s, int depth) {
    const Facts::Scope scope(facts_);
    if (const auto* loop = s.as<For>()) {
      if (depth < kDeepestPeeling && has_tail(*loop)) {
        For steady = *loop;
        steady.extent = loop->extent - 1;
        Stmt last = substitute(loop->body, {{loop->var, steady.extent}});
        return run(simplify(seq({std::move(steady), std::move(last)}), facts_), depth + 1);
      }
      facts_.bind(loop->var, loop->extent);
    }
    return map_children(std::move(s), [&](Stmt child) { return run(std::move(child), depth); });
  }

 private:
  bool has_tail(const For& loop) {
    if (loop.kind != LoopKind::serial || as_int(loop.extent).value_or(0) < 2) return false;
    const Facts::Scope scope(facts_);
    facts_.bind(loop.var, loop.extent - 1);
    return loses_a_test(loop.body, loop.var);
  }

  /// Whether the facts settle a condition on `var` that is around arithmetic.
  bool loses_a_test(const Stmt& s, const Var& var) {
    const Facts::Scope scope(facts_);
    if (const auto* loop = s.as<For>()) facts_.bind(loop->var, loop->extent);
    if (const auto* branch = s.as<If>(); branch != nullptr && reduces(s)) {
      const auto is_settled = [&](const Expr& e) { return uses(e, var) && facts_.proves(e); };
      if (any_of(conjuncts(branch->condition), is_settled)) return true;
    }
    bool found = false;
    each_child(s, [&](const Stmt& child) { found = found || loses_a_test(child, var); });
    return found;
  }

  static bool reduces(const Stmt& s) {
    return any_node<Store>(s, [](const Store& store) { return store.reducer != Reducer::none; });
  }

  Facts facts_;
};

}  // namespace

Func peel_tails(Func func) {
  Peeler peeler(func);
  func.body = peeler.run(std::move(func.body), 0);
  return func;
}

}  // namespace tw::gpu
