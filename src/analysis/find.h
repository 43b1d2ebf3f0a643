// Questions about any tree, whatever stage of lowering it is in.
#pragma once

#include "ir/rewrite.h"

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

/// Null unless it is an `If` with no other arm.
inline const If* as_guard(const Stmt& s) {
  const auto* branch = s.as<If>();
  return branch != nullptr && !branch->else_body.defined() ? branch : nullptr;
}

}  // namespace tw
