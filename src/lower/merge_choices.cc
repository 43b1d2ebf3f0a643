#include <utility>
#include <vector>

#include "analysis/conditions.h"
#include "analysis/find.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "lower/walks.h"

namespace tw {
namespace {

/// The first scalar condition of data by which `e` is sure to choose between vectors from memory.
Expr deciding_condition(const Expr& e) {
  if (e.lanes() == 1 || e.as<Load>() != nullptr) return {};
  if (const auto* choice = e.as<Select>()) {
    const bool branches = choice->condition.lanes() == 1 && holds_data(choice->condition) &&
                          (has_node<Load>(choice->if_true) || has_node<Load>(choice->if_false));
    return branches ? choice->condition : Expr();
  }
  Expr found;
  each_child(e, [&](const Expr& child) {
    if (!found.defined()) found = deciding_condition(child);
  });
  return found;
}

Stmt with_merged_choices(const Ref<Seq>& node) {
  std::vector<Stmt> done;
  std::vector<Stmt> run;
  Expr condition;
  const auto finish_run = [&] {
    done.push_back(run.size() < 2 ? seq(run)
                                  : Stmt(If{condition, with_side(seq(run), condition, true),
                                            with_side(seq(run), condition, false)}));
    run.clear();
  };
  for (const Stmt& s : node->stmts) {
    if (s.as<Prefetch>() != nullptr) {
      done.push_back(s);
      continue;
    }
    const auto* store = s.as<Store>();
    const bool is_whole = store != nullptr && !store->mask.defined();
    const Expr own = is_whole ? deciding_condition(store->value) : Expr();
    const bool joins = own.defined() && !loads_from(own, store->buffer);
    if (!run.empty() && !(joins && equal(own, condition))) finish_run();
    condition = own;
    (joins ? run : done).push_back(s);
  }
  finish_run();
  return seq(std::move(done));
}

}  // namespace

Func merge_choices(Func func) {
  func.body = rewrite<Seq>(std::move(func.body), with_merged_choices);
  return func;
}

}  // namespace tw
