// Walks over statements that several passes share.
#pragma once

#include <utility>

#include "analysis/find.h"
#include "arith/facts.h"

namespace tw {

/// Rewrites every statement, children first. Meanwhile `facts` know the loops around it, and itself
/// if it is one.
inline Stmt rewrite_in_scope(Stmt s, Facts& facts, StmtRewriter f) {
  const Facts::Scope scope(facts, s);
  return f(map_children(std::move(s),
                        [&](Stmt child) { return rewrite_in_scope(std::move(child), facts, f); }));
}

/// `s` with one side in place of each choice by that condition.
inline Stmt with_side(Stmt s, const Expr& condition, bool holds) {
  return rewrite<Select>(std::move(s), [&](const Ref<Select>& choice) -> Expr {
    if (!equal(choice->condition, condition)) return choice;
    return holds ? choice->if_true : choice->if_false;
  });
}

inline bool has_reduction(const Stmt& s) {
  return any_node<Store>(s, [](const Store& store) { return store.reducer != Reducer::none; });
}

}  // namespace tw
