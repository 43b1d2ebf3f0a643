#include "arith/linear.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "support/lists.h"

namespace tw {
namespace {

/// A statement that does nothing unless all the conditions hold, and is still to be put under them.
struct Guarded {
  std::vector<Expr> conditions;
  Stmt body;

  Stmt close() && { return guarded(conditions, std::move(body)); }

  bool has(const Expr& condition) const {
    return any_of(conditions, [&](const Expr& known) { return equal(known, condition); });
  }

  void add(const Expr& condition) {
    if (!is_const(condition, 1) && !has(condition)) conditions.push_back(condition);
  }
};

class Hoister {
 public:
  Guarded hoist(Stmt s) {
    if (s.as<For>() != nullptr) return loop(Ref<For>(std::move(s)));
    if (s.as<Seq>() != nullptr)
      return common(Ref<Seq>(std::move(s)).take().stmts,
                    [](std::vector<Stmt> stmts) { return seq(std::move(stmts)); });
    if (s.as<If>() != nullptr) return branch(Ref<If>(std::move(s)).take());
    if (s.as<Let>() != nullptr) {
      return {{}, map_children(std::move(s), [&](Stmt body) {
                return hoist(std::move(body)).close();
              })};
    }
    if (s.as<Allocate>() == nullptr) return {{}, std::move(s)};
    Ref<Allocate> memory(std::move(s));
    Guarded inner = hoist(std::move(memory.edit().body));
    memory.edit().body = std::move(inner.body);
    return {std::move(inner.conditions), std::move(memory)};
  }

 private:
  /// Takes out the conditions that all of `stmts` have.
  Guarded common(std::vector<Stmt> stmts, FunctionRef<Stmt(std::vector<Stmt>)> join) {
    std::vector<Guarded> parts;
    parts.reserve(stmts.size());
    for (Stmt& s : stmts) parts.push_back(hoist(std::move(s)));
    Guarded whole{filtered(parts[0].conditions, [&](const Expr& condition) {
      return all_of(parts, [&](const Guarded& part) { return part.has(condition); });
    })};
    for (size_t i = 0; i < parts.size(); ++i) {
      std::erase_if(parts[i].conditions,
                    [&](const Expr& condition) { return whole.has(condition); });
      stmts[i] = std::move(parts[i]).close();
    }
    whole.body = join(std::move(stmts));
    return whole;
  }

  Guarded branch(If parts) {
    if (parts.else_body.defined()) {
      return common({std::move(parts.then_body), std::move(parts.else_body)},
                    [&](std::vector<Stmt> arms) -> Stmt {
                      return If{parts.condition, std::move(arms[0]), std::move(arms[1])};
                    });
    }
    Guarded inner = hoist(std::move(parts.then_body));
    for (const Expr& condition : conjuncts(parts.condition)) inner.add(condition);
    return inner;
  }

  Guarded loop(Ref<For> node) {
    For& loop = node.edit();
    const Var outer_lanes = lanes_;
    if (loop.kind == LoopKind::vectorized) lanes_ = loop.var;
    const bool keeps_extent = in_intrinsic_ || loop.intrinsic != nullptr;
    const bool was_in_intrinsic = std::exchange(in_intrinsic_, keeps_extent);
    Guarded inner = hoist(std::move(loop.body));
    lanes_ = outer_lanes;
    in_intrinsic_ = was_in_intrinsic;

    Guarded outer;
    for (const Expr& condition : std::exchange(inner.conditions, {})) {
      if (!uses(condition, loop.var)) {
        outer.add(condition);
        continue;
      }
      const auto bound = bound_on(condition, loop.var);
      const bool is_upper_bound = bound && bound->step < 0;
      if (is_upper_bound) outer.add(nonnegative(bound->rest));
      if (is_upper_bound && !keeps_extent && can_trim(loop, bound->rest)) {
        loop.extent = min(loop.extent, floor_div(bound->rest.to_expr(), -bound->step) + 1);
      } else {
        inner.add(condition);
      }
    }
    loop.body = std::move(inner).close();
    outer.body = std::move(node);
    return outer;
  }

  bool can_trim(const For& loop, const Linear& limit) const {
    if (loop.kind == LoopKind::vectorized) return false;
    if (loop.kind == LoopKind::unrolled) return limit.is_constant();
    // All lanes must agree on how long a loop runs.
    return !lanes_.defined() || !uses(limit.to_expr(), lanes_);
  }

  Var lanes_;                  // The vectorized loop that we are in, if any.
  bool in_intrinsic_ = false;  // An instruction has its extents, and masks what is past an edge.
};

}  // namespace

Func hoist_guards(Func func) {
  func.body = Hoister().hoist(std::move(func.body)).close();
  return func;
}

}  // namespace tw
