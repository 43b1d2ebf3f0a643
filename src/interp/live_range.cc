#include "interp/live_range.h"

#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw::interp {
namespace {

/// `nothing` is what leaves the element as it is.
std::optional<LiveRange> live_in(const Expr& value, const Expr& nothing, const Var& axis,
                                 const std::vector<Var>& unknown) {
  const auto* choice = value.as<Select>();
  if (choice == nullptr || !equal(choice->if_false, nothing)) return std::nullopt;
  const auto is_known = [&](const Expr& e) {
    return !any_of(unknown, [&](const Var& var) { return uses(e, var); });
  };
  const LiveRange all = {0, INT64_MAX};
  LiveRange live = all;
  for (const Expr& condition : conjuncts(choice->condition)) {
    const auto* test = condition.as<Binary>();
    if (test == nullptr || !is_comparison(test->op) || test->op == BinaryOp::ne) continue;
    const int64_t strict = test->op == BinaryOp::lt ? 1 : 0;
    if (axis.same_as(test->a) && is_known(test->b)) {
      live.end = min(live.end, test->b + (1 - strict));
      if (test->op == BinaryOp::eq) live.first = max(live.first, test->b);
    } else if (axis.same_as(test->b) && is_known(test->a)) {
      live.first = max(live.first, test->a + strict);
    }
  }
  if (!live.first.same_as(all.first) || !live.end.same_as(all.end)) return live;
  const auto inner = live_in(choice->if_true, nothing, axis, unknown);
  // A condition that is not known yet may be all that keeps a later one from failing.
  if (!inner || !is_known(choice->condition)) return std::nullopt;
  return LiveRange{select(choice->condition, inner->first, 0),
                   select(choice->condition, inner->end, 0)};
}

}  // namespace

std::optional<LiveRange> live_range(const Block& block, const Var& axis,
                                    const std::vector<Var>& unknown) {
  const Store& store = store_of(block);
  if (is_sort(store.reducer)) return std::nullopt;
  const Expr nothing = store.reducer == Reducer::none
                           ? load(store.buffer, store.indices)
                           : identity_of(store.reducer, store.buffer->dtype);
  return live_in(store.value, nothing, axis, unknown);
}

}  // namespace tw::interp
