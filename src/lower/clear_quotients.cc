#include "arith/linear.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/passes.h"

namespace tw {
namespace {

Expr without_quotient(Expr condition, const Var& lane) {
  auto rest = slack_of(condition);
  if (!rest || has_node<Load>(condition)) return condition;
  const Linear moving =
      rest->extract([&](const Linear::Term& term) { return uses(term.atom, lane); });
  if (moving.terms.size() != 1 || std::abs(moving.terms[0].factor) != 1) return condition;
  const Binary* quotient = as_binary(moving.terms[0].atom, BinaryOp::floor_div);
  const int64_t divisor = quotient != nullptr ? as_int(quotient->b).value_or(0) : 0;
  if (divisor <= 0 || divisor > kMostLanes) return condition;
  const Linear dividend(quotient->a);
  return nonnegative(*rest * divisor +
                     (moving.terms[0].factor > 0 ? dividend : dividend * -1 + (divisor - 1)));
}

}  // namespace

Func clear_quotients(Func func) {
  func.body = rewrite<For>(std::move(func.body), [](Ref<For> loop) -> Stmt {
    if (loop->kind != LoopKind::vectorized) return loop;
    const Var lane = loop->var;
    return rewrite_exprs(Stmt(std::move(loop)),
                         [&](Expr e) { return without_quotient(std::move(e), lane); });
  });
  return func;
}

}  // namespace tw
