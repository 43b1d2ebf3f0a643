#include <set>
#include <utility>
#include <vector>

#include "analysis/conditions.h"
#include "analysis/find.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"

namespace tw {
namespace {

/// What may differ between the iterations of one loop.
class Variation {
 public:
  explicit Variation(const For& loop) : variables_{loop.var->id} {
    visit_stmts(loop.body, [&](const Stmt& s) {
      if (const auto* let = s.as<Let>()) variables_.insert(let->var->id);
      if (const auto* store = s.as<Store>()) written_.insert(store->buffer);
      if (const auto* memory = s.as<Allocate>()) written_.insert(memory->buffer);
    });
  }

  bool moves(const Expr& e) const {
    return any_node<Variable>(e,
                              [&](const Variable& var) { return variables_.contains(var.id); }) ||
           any_node<Load>(e, [&](const Load& read) { return written_.contains(read.buffer); });
  }

 private:
  std::set<uint64_t> variables_;
  std::set<Buffer> written_;
};

/// Names the checked subscripts that each iteration evaluates, and that are the same in all.
Expr with_named_lookups(Expr e, const Variation& variation, Substitution& lets) {
  if (const auto* choice = e.as<Select>(); choice != nullptr && choice->condition.lanes() == 1)
    return e;
  if (e.as<CheckedIndex>() != nullptr && !variation.moves(e))
    return find_or_add_let(lets, "lookup", std::move(e));
  return map_children(std::move(e), [&](Expr child) {
    return with_named_lookups(std::move(child), variation, lets);
  });
}

Stmt with_named_lookups(Stmt s, const Variation& variation, Substitution& lets) {
  if (s.as<If>() != nullptr || s.as<Prefetch>() != nullptr) return s;
  const auto named = [&](auto child) {
    return with_named_lookups(std::move(child), variation, lets);
  };
  return map_children(std::move(s), named, named);
}

/// The condition of data by which every store of the body chooses, if the loop does not change it.
Expr common_choice(const std::vector<Stmt>& body, const Variation& variation) {
  Expr condition;
  for (const Stmt& s : body) {
    if (s.as<Prefetch>() != nullptr) continue;
    const auto* store = s.as<Store>();
    const auto* choice = store != nullptr ? store->value.as<Select>() : nullptr;
    if (choice == nullptr || (condition.defined() && !equal(condition, choice->condition)))
      return {};
    condition = choice->condition;
  }
  const bool is_fixed = condition.defined() && condition.lanes() == 1 && holds_data(condition) &&
                        !variation.moves(condition);
  return is_fixed ? condition : Expr();
}

Stmt without_lookups(For loop, const Variation& variation) {
  Substitution lets;
  loop.body = with_named_lookups(std::move(loop.body), variation, lets);
  return with_lets(lets, std::move(loop));
}

/// The loop where its stores all take that side, or nothing if the other side is all they change.
Stmt one_side(For loop, bool holds, const Variation& variation) {
  bool is_idle = !holds;
  loop.body = rewrite<Store>(std::move(loop.body), [&](Ref<Store> store) {
    const Ref<Select> choice(store->value);
    store.edit().value = holds ? choice->if_true : choice->if_false;
    const auto* read = store->value.as<Load>();
    is_idle = is_idle && read != nullptr && read->buffer == store->buffer &&
              equal(read->indices[0], store->indices[0]) && !holds_data(store->indices[0]);
    return store;
  });
  return is_idle ? Stmt() : without_lookups(std::move(loop), variation);
}

Stmt with_lookups_outside(Ref<For> loop) {
  if (loop->kind != LoopKind::serial || has_node<For>(loop->body)) return loop;
  const Variation variation(*loop);
  const Expr condition = common_choice(statements(loop->body), variation);
  Stmt result =
      condition.defined()
          ? Stmt(If{condition, one_side(*loop, true, variation), one_side(*loop, false, variation)})
          : without_lookups(*loop, variation);
  if (result.as<For>() != nullptr) return loop;
  // A loop that does not run evaluates nothing.
  return as_int(loop->extent) ? result : Stmt(If{lt(0, loop->extent), std::move(result)});
}

}  // namespace

Func hoist_lookups(Func func) {
  func.body = rewrite<For>(std::move(func.body), with_lookups_outside);
  return func;
}

}  // namespace tw
