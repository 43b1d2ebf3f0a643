#include <set>

#include "analysis/find.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "lower/vectors.h"
#include "lower/walks.h"
#include "support/lists.h"

namespace tw {
namespace {

// A side of this many instructions costs more than a branch that is now and then mispredicted.
constexpr int kCostlySide = 14;

/// The instructions that only the chosen side needs.
int own_instructions(const Select& choice) {
  std::set<Expr, ExprOrder> seen;
  visit_exprs(choice.condition, [&](const Expr& e) { seen.insert(e); });
  int count = 0;
  visit_exprs(choice.if_true, [&](const Expr& e) {
    if (e.lanes() == 1 || !is_float(e.dtype()) || !seen.insert(e).second) return;
    const auto* function = e.as<Unary>();
    const bool is_slow = as_binary(e, BinaryOp::div) != nullptr ||
                         (function != nullptr && is_math_function(function->op));
    if (e.as<Load>() == nullptr && e.as<Broadcast>() == nullptr) count += is_slow ? 8 : 1;
  });
  return count;
}

bool compares_floats(const Expr& condition) {
  return any_node<Binary>(condition, [](const Binary& node) {
    return is_comparison(node.op) && is_float(node.a.dtype());
  });
}

/// The condition of a choice by the values of floats between much work and none, as at a cutoff.
/// Empty unless `e` evaluates one for sure.
Expr cutoff_in(const Expr& e) {
  const auto* choice = e.as<Select>();
  if (e.lanes() == 1 || (choice != nullptr && choice->condition.lanes() == 1)) return {};
  if (choice != nullptr &&
      (choice->if_false.as<Broadcast>() != nullptr || choice->if_false.as<Load>() != nullptr) &&
      compares_floats(choice->condition) && own_instructions(*choice) >= kCostlySide) {
    return choice->condition;
  }
  Expr found;
  each_child(e, [&](const Expr& child) {
    if (!found.defined()) found = cutoff_in(child);
  });
  return found;
}

/// One test serves all the unrolled copies that share it.
Stmt with_skips(Stmt s) {
  std::vector<Var> copies;
  const Stmt* inner = &s;
  for (const For* loop; (loop = inner->as<For>()) != nullptr && loop->kind == LoopKind::unrolled;
       inner = &loop->body) {
    copies.push_back(loop->var);
  }
  const auto* store = inner->as<Store>();
  const Expr cutoff = store != nullptr ? cutoff_in(store->value) : Expr();
  if (!cutoff.defined() || uses_any(cutoff, copies))
    return map_children(std::move(s), [](Stmt child) { return with_skips(std::move(child)); });
  // Strided stores are joined only if they follow one another.
  const auto* steps = store->indices[0].as<Ramp>();
  const bool is_strided = steps != nullptr && !is_const(steps->stride, 1);
  if (loads_from(cutoff, store->buffer) || (is_strided && copies.empty())) return s;
  Stmt idle = with_side(s, cutoff, false);
  // The other conditions, such as `i != j`, seldom leave out a whole vector.
  const Expr likely = conjunction(filtered(conjuncts(cutoff), compares_floats));
  return If{any_lane(likely), std::move(s), std::move(idle)};
}

}  // namespace

Func skip_idle_vectors(Func func) {
  if (func.body.defined()) func.body = with_skips(std::move(func.body));
  return func;
}

}  // namespace tw
