#include "lower/reducing_store.h"

#include <utility>

#include "analysis/terms.h"
#include "ir/build.h"

namespace tw {
namespace {

/// It looks through choices and broadcasts, which only some versions of a tile keep, so that all
/// of them round alike.
Expr plus_term(const Expr& sum, const Expr& term) {
  const auto wide = [&](const Expr& e) { return broadcast(e, sum.lanes()); };
  if (const auto* all_lanes = term.as<Broadcast>()) return plus_term(sum, all_lanes->value);
  if (const auto* zero = term.as<FloatImm>(); zero != nullptr && zero->value == 0) return sum;
  if (const auto factors = factors_of(term))
    return mul_add(wide(factors->first), wide(factors->second), sum);
  const auto* choice = term.as<Select>();
  if (choice == nullptr || !may_be_product(term)) return sum + wide(term);
  return select(choice->condition, plus_term(sum, choice->if_true),
                plus_term(sum, choice->if_false));
}

}  // namespace

Store without_reducer(Store store) {
  const Reducer reducer = std::exchange(store.reducer, Reducer::none);
  if (reducer == Reducer::none) return store;
  const Expr old = load(store.buffer, store.indices, store.mask);
  store.value = reducer == Reducer::sum && may_be_product(store.value)
                    ? plus_term(old, store.value)
                    : binary(operator_of(reducer), old, std::move(store.value));
  return store;
}

}  // namespace tw
