#include "analysis/conditions.h"
#include "analysis/find.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "support/lists.h"

namespace tw {
namespace {

// What is left of an endless extent after the largest tiles, and the blocks of a long sum.
constexpr int64_t kLong = kEndlessExtent >> 20;

bool is_long(const For& loop) { return as_int(loop.extent).value_or(0) >= kLong; }

}  // namespace

std::vector<Var> endless_loops(const Func& func) {
  std::vector<Expr> bindings;
  visit<Block>(func.body, [&](const Block& block) {
    if (block.role == BlockRole::tile || !any_of(block.axes, is_endless)) return;
    for (const Limit& limit : limits_of(func, block)) {
      const Axis& axis = block.axes[limit.axis];
      if (axis.kind == AxisKind::reduction && is_endless(axis)) bindings.push_back(axis.binding);
    }
  });
  std::vector<Var> loops;
  if (bindings.empty()) return loops;
  visit<For>(func.body, [&](const For& loop) {
    if (is_long(loop) && any_uses(bindings, loop.var)) loops.push_back(loop.var);
  });
  return loops;
}

void require_narrowed(const std::vector<Var>& loops, const Stmt& body) {
  if (loops.empty() || !body.defined()) return;
  visit<For>(body, [&](const For& loop) {
    if (!is_long(loop) || !contains(loops, loop.var)) return;
    fail(
        "the loop '{}' is over a ragged range that no tensor bounds, and would not stop at its "
        "end; keep it inside the loops that its bounds depend on",
        loop.var->name);
  });
}

}  // namespace tw
