#include <utility>

#include "analysis/conditions.h"
#include "analysis/find.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "lower/tile_hull.h"
#include "support/lists.h"

namespace tw {
namespace {

// A condition between shorter ranges is that of a window's edge, and holds in nearly every tile.
constexpr int64_t kShortRange = 16;

class Narrower {
 public:
  explicit Narrower(const Func& func) : func_(func), facts_(func) {}

  Stmt run(Stmt s) {
    if (s.as<Store>() != nullptr) return store(Ref<Store>(std::move(s)).take());
    const Facts::Scope scope(facts_, s);
    const Place outer = place_;
    if (const auto* loop = s.as<For>()) {
      place_.loops.push_back({loop->var, loop->extent});
      if (is_tile_loop(*loop)) place_.tile.push_back(place_.loops.back());
      if (loop->kind == LoopKind::vectorized) place_.lanes = {place_.loops.back()};
    } else if (const auto* let = s.as<Let>()) {
      place_.limits.push_back({let->var, 0});
    }
    s = map_children(std::move(s), [&](Stmt child) { return run(std::move(child)); });
    place_ = outer;
    const If* branch = as_guard(s);
    if (branch == nullptr) return s;
    const std::vector<Expr> hulls = hulls_of(conjuncts(branch->condition));
    return guarded(hulls, std::move(s));
  }

 private:
  struct Place {
    std::vector<Iterator> loops;
    std::vector<Iterator> tile;
    std::vector<Iterator> lanes;
    std::vector<Iterator> limits;
  };

  /// Whether a condition is on indices alone, and may fail in a good part of its loops.
  bool narrows(const Expr& condition) const {
    const auto* node = condition.as<Binary>();
    if (node == nullptr || node->a.dtype() != DType::index || node->op == BinaryOp::ne ||
        holds_data(condition))
      return false;
    if (uses_any(condition, place_.limits)) return true;
    const auto is_long = [&](int64_t sign) {
      Linear form = difference_of(condition);
      const Interval range = facts_.bounds(form.extract([&](const Linear::Term& term) {
        return term.factor * sign > 0 && uses_any(term.atom, place_.loops);
      }));
      return !range.is_bounded() || range.hi - range.lo >= kShortRange;
    };
    return node->op == BinaryOp::eq ? is_long(1) || is_long(-1) : is_long(1) && is_long(-1);
  }

  std::vector<Expr> hulls_of(const std::vector<Expr>& conditions) const {
    std::vector<Expr> hulls;
    for (const Expr& condition : conditions) {
      if (!uses_any(condition, place_.tile) || !narrows(condition)) continue;
      const Linear form = difference_of(condition);
      hulls.push_back(hull_over(place_.tile, form, facts_));
      if (as_binary(condition, BinaryOp::eq) != nullptr)
        hulls.push_back(hull_over(place_.tile, form * -1, facts_));
    }
    return filtered(std::move(hulls), [](const Expr& hull) { return hull.defined(); });
  }

  /// Takes out of `value` the conditions outside which `node` changes nothing.
  Expr without_conditions(const Store& node, const Expr& value, std::vector<Expr>& taken) const {
    const auto* choice = value.as<Select>();
    if (choice == nullptr) return value;
    std::vector<Expr> kept = conjuncts(choice->condition);
    if (!is_neutral(func_, node, choice->if_false)) {
      // A whole tile that takes the other side need not compute this one.
      const std::vector<Expr> hulls = hulls_of(kept);
      return hulls.empty() || holds_data(choice->if_false)
                 ? value
                 : select(conjunction(hulls), value, choice->if_false);
    }
    std::erase_if(kept, [&](const Expr& condition) {
      // A lane of a reduction that is off must keep its accumulator, so it takes the identity.
      const bool leaves = node.reducer == Reducer::none
                              ? !holds_data(condition)
                              : narrows(condition) && !uses_any(condition, place_.lanes);
      if (leaves) taken.push_back(condition);
      append(taken, hulls_of({condition}));
      return leaves;
    });
    const Expr inner = without_conditions(node, choice->if_true, taken);
    return kept.empty() ? inner : select(conjunction(kept), inner, choice->if_false);
  }

  Stmt store(Store node) const {
    std::vector<Expr> conditions;
    node.value = without_conditions(node, node.value, conditions);
    return guarded(conditions, std::move(node));
  }

  const Func& func_;
  Facts facts_;
  Place place_;
};

}  // namespace

Expr hull_over(const std::vector<Iterator>& tile, Linear slack, const Facts& facts) {
  const int64_t most = facts.bounds(extract_moving(slack, tile)).hi;
  if (most == Interval::kHighest || facts.bounds(slack + most).lo >= 0) return {};
  return nonnegative(slack + most);
}

Func narrow_loops(Func func) {
  func.body = Narrower(func).run(std::move(func.body));
  return func;
}

}  // namespace tw
