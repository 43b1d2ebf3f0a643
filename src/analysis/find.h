// Questions about any tree, whatever stage of lowering it is in.
#pragma once

#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {

/// Whether some `T` under `root` passes `test`.
template <class T, class Root, class Test>
bool any_node(const Root& root, const Test& test) {
  bool found = false;
  visit<T>(root, [&](const T& node) { found = found || test(node); });
  return found;
}

template <class Root>
bool loads_from(const Root& root, const Buffer& buffer) {
  return any_node<Load>(root, [&](const Load& read) { return read.buffer == buffer; });
}

/// Whether `root` uses one of a list of variables, or that of one of a list of axes or the like.
template <class Root, class List>
bool uses_any(const Root& root, const List& items) {
  return any_of(items, [&](const auto& item) {
    if constexpr (requires { item.var; }) {
      return uses(root, item.var);
    } else {
      return uses(root, item);
    }
  });
}

inline bool any_uses(const std::vector<Expr>& list, const Var& var) {
  return any_of(list, [&](const Expr& e) { return uses(e, var); });
}

inline bool contains_equal(const std::vector<Expr>& list, const Expr& e) {
  return any_of(list, [&](const Expr& other) { return equal(other, e); });
}

inline bool equal(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  return std::ranges::equal(a, b, [](const Expr& x, const Expr& y) { return equal(x, y); });
}

/// Null unless it is an `If` with no other arm.
inline const If* as_guard(const Stmt& s) {
  const auto* branch = s.as<If>();
  return branch != nullptr && !branch->else_body.defined() ? branch : nullptr;
}

}  // namespace tw
