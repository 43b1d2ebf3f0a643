#include "analysis/conditions.h"
#include "analysis/find.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/gpu/device_code.h"
#include "lower/gpu/passes.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

class GuardDropper {
 public:
  explicit GuardDropper(const Func& func) : spaces_(func), facts_(func) {
    visit<Store>(func.body, [&](const Store& store) { ++stores_[store.buffer]; });
  }

  Stmt run(Stmt s) {
    const Facts::Scope scope(facts_, s);
    const size_t outer_loops = loops_.size();
    if (const auto* memory = s.as<Allocate>()) {
      loops_outside_[memory->buffer] = outer_loops;
    } else if (const auto* loop = s.as<For>()) {
      if (!is_bound(loop->kind)) loops_.push_back({loop->var, loop->extent});
    } else if (const If* branch = as_guard(s)) {
      if (const auto* store = branch->then_body.as<Store>()) {
        return guarded(needed(conjuncts(branch->condition), *store), branch->then_body);
      }
      facts_.assume(branch->condition);
    }
    s = map_children(std::move(s), [&](Stmt child) { return run(std::move(child)); });
    loops_.resize(outer_loops);
    return s;
  }

 private:
  std::vector<Expr> needed(std::vector<Expr> conditions, const Store& store) {
    std::erase_if(conditions, [&](const Expr& condition) { return facts_.proves(condition); });
    if (conditions.empty() || !may_run_idle(store)) return conditions;
    std::vector<Expr> in_bounds;
    const auto add_bounds = [&](const Buffer& buffer, const Expr& index) {
      const Expr simple = simplify(index, facts_);
      append(in_bounds, std::array{le(0, simple), lt(simple, buffer->shape[0])});
    };
    add_bounds(store.buffer, store.indices[0]);
    visit<Load>(store.value, [&](const Load& read) { add_bounds(read.buffer, read.indices[0]); });
    for (size_t i = conditions.size(); i-- > 0;) {
      const Facts::Scope scope(facts_);
      for (size_t other = 0; other < conditions.size(); ++other) {
        if (other != i) facts_.assume(simplify(conditions[other]));
      }
      if (all_of(in_bounds, [&](const Expr& e) { return facts_.proves(e); })) {
        conditions.erase(conditions.begin() + static_cast<ptrdiff_t>(i));
      }
    }
    return conditions;
  }

  /// Whether, as long as it stays in bounds, an iteration that should not run changes nothing that
  /// is read, reads nothing that another block writes, and cannot fail.
  bool may_run_idle(const Store& store) {
    if (!spaces_.in_registers(store.buffer) || has_node<CheckedIndex>(store.value)) return false;
    const auto is_unsettled = [&](const Load& read) {
      return holds_data(read.indices[0]) ||
             (spaces_.of(read.buffer) == Scope::global && stores_.contains(read.buffer));
    };
    if (any_node<Load>(store.value, is_unsettled)) return false;
    if (store.speculative) return true;
    if (stores_.at(store.buffer) > 1 || store.reducer != Reducer::none) return false;
    const auto inside = static_cast<ptrdiff_t>(loops_outside_.at(store.buffer));
    IterationSpace space{.iterators = {loops_.begin() + inside, loops_.end()},
                         .values = {simplify(store.indices[0], facts_)}};
    space.tracked = mapped(space.iterators, [](const Iterator& it) -> Expr { return it.var; });
    return values_determine_tracked(space, facts_);
  }

  Spaces spaces_;
  Facts facts_;
  std::map<Buffer, int> stores_;
  std::vector<Iterator> loops_;  // Those around this place that one thread runs through.
  std::map<Buffer, size_t> loops_outside_;
};

}  // namespace

Func drop_guards(Func func) {
  func.body = GuardDropper(func).run(std::move(func.body));
  return func;
}

}  // namespace tw::gpu
