#include <optional>
#include <vector>

#include "analysis/conditions.h"
#include "analysis/find.h"
#include "arith/linear.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "lower/tile_hull.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kShortLoop = 16;

/// A statement that does nothing unless all the conditions hold, and is still to be put under them.
struct Guarded {
  std::vector<Expr> conditions;
  Stmt body;

  Stmt close() && { return guarded(conditions, std::move(body)); }

  bool has(const Expr& condition) const { return contains_equal(conditions, condition); }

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
    if (s.as<Let>() != nullptr) return let(Ref<Let>(std::move(s)).take());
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

  Guarded let(Let parts) {
    Guarded inner = hoist(std::move(parts.body));
    Guarded outer{filtered(inner.conditions, [&](const Expr& e) { return !uses(e, parts.var); })};
    std::erase_if(inner.conditions, [&](const Expr& condition) { return outer.has(condition); });
    parts.body = std::move(inner).close();
    outer.body = std::move(parts);
    return outer;
  }

  /// If a condition leaves the loop one iteration at most, that iteration.
  std::optional<Guarded> solved(const For& loop, const Guarded& inner) const {
    for (const Expr& condition : inner.conditions) {
      const Binary* test = as_binary(condition, BinaryOp::eq);
      if (test == nullptr || test->a.dtype() != DType::index) continue;
      const Linear difference = difference_of(condition);
      const int64_t step = difference.factor_of(loop.var);
      const Linear only = Linear(loop.var) - difference * step;
      const Expr value = only.to_expr();
      if (std::abs(step) != 1 || uses(value, loop.var) || is_tile_loop(loop) ||
          !can_trim(loop, only))
        continue;
      Guarded once{{le(0, value), lt(value, loop.extent)},
                   substitute(inner.body, {{loop.var, value}})};
      for (const Expr& other : inner.conditions) {
        if (!other.same_as(condition)) once.add(substitute(other, {{loop.var, value}}));
      }
      return once;
    }
    return std::nullopt;
  }

  /// If an edge leaves a vector only its first lane, that lane as a scalar. The simplifier has put
  /// 0 for the lane in every index, so as a vector it would be a scatter to one place.
  std::optional<Guarded> first_lane(const For& loop, const Guarded& inner) const {
    const auto only_falls = [&](const Linear::Term& term) {
      return term.factor < 0 && contains_equal(around_, term.atom);
    };
    const auto leaves_one = [&](const Expr& condition) {
      const auto bound = bound_on(condition, loop.var);
      return bound && bound->step < 0 && bound->rest.constant < -bound->step &&
             all_of(bound->rest.terms, only_falls);
    };
    if (loop.kind != LoopKind::vectorized || !any_of(inner.conditions, leaves_one))
      return std::nullopt;
    Guarded once{{}, substitute(inner.body, {{loop.var, 0}})};
    if (as_int(loop.extent).value_or(0) < 1) once.add(lt(0, loop.extent));
    for (const Expr& condition : inner.conditions) once.add(substitute(condition, {{loop.var, 0}}));
    return once;
  }

  /// Whether a lower bound moves, as a ragged one does, so that it may cut off much of a long loop.
  bool can_skip_start(const For& loop, const Bound& bound) const {
    return !is_tile_loop(loop) && can_trim(loop, bound.rest) &&
           as_int(loop.extent).value_or(kMaxExtent) > kShortLoop &&
           any_of(bound.rest.terms, [](const Linear::Term& term) { return term.factor < 0; });
  }

  Guarded loop(Ref<For> node) {
    For& loop = node.edit();
    const Var outer_lanes = lanes_;
    if (loop.kind == LoopKind::vectorized) lanes_ = loop.var;
    const bool keeps_extent = in_intrinsic_ || loop.intrinsic != nullptr;
    const bool was_in_intrinsic = std::exchange(in_intrinsic_, keeps_extent);
    around_.push_back(loop.var);
    Guarded inner = hoist(std::move(loop.body));
    around_.pop_back();
    lanes_ = outer_lanes;
    in_intrinsic_ = was_in_intrinsic;

    if (auto once = keeps_extent ? std::nullopt : solved(loop, inner)) return *std::move(once);
    if (auto once = keeps_extent ? std::nullopt : first_lane(loop, inner)) return *std::move(once);
    Guarded outer;
    Expr first = 0;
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
      } else if (bound && !is_upper_bound && !keeps_extent && can_skip_start(loop, *bound)) {
        first = max(first, ceil_div((bound->rest * -1).to_expr(), bound->step));
      } else {
        inner.add(condition);
      }
    }
    loop.body = std::move(inner).close();
    if (!is_const(first, 0)) {
      loop.extent = loop.extent - first;
      loop.body = substitute(std::move(loop.body), {{loop.var, loop.var + first}});
    }
    outer.body = std::move(node);
    return outer;
  }

  bool can_trim(const For& loop, const Linear& limit) const {
    if (loop.kind == LoopKind::vectorized) return false;
    if (loop.kind == LoopKind::unrolled) return limit.is_constant();
    // All lanes must agree on how long a loop runs.
    return !lanes_.defined() || !uses(limit.to_expr(), lanes_);
  }

  std::vector<Expr> around_;   // The variables of the loops that we are in.
  Var lanes_;                  // The vectorized loop that we are in, if any.
  bool in_intrinsic_ = false;  // An instruction has its extents, and masks what is past an edge.
};

}  // namespace

Func hoist_guards(Func func) {
  func.body = Hoister().hoist(std::move(func.body)).close();
  return func;
}

}  // namespace tw
