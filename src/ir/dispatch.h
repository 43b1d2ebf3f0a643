// From a node's kind to its struct. Only `ir` includes this, so that the derived traversals are
// instantiated once and a pass compiles quickly.
#pragma once

#include <type_traits>
#include <vector>

#include "ir/stmt.h"

namespace tw::detail {

#define TW_CASE(Name) \
  case NodeKind::Name: return f(std::type_identity<Name>{});

/// Calls `f(std::type_identity<T>{})` with the struct `T` of a kind in `Family`.
template <class Family, class F>
decltype(auto) dispatch(NodeKind kind, const F& f) {
  if constexpr (std::is_same_v<Family, Expr>) {
    switch (kind) {
      TW_EXPR_NODES(TW_CASE)
      default: break;
    }
  } else {
    switch (kind) {
      TW_STMT_NODES(TW_CASE)
      default: break;
    }
  }
  internal_error("a node is in the wrong family");
}

#undef TW_CASE

template <class T>
inline constexpr bool kIsVector = false;
template <class T>
inline constexpr bool kIsVector<std::vector<T>> = true;

template <class T>
inline constexpr bool kIsChild = std::is_same_v<T, Expr> || std::is_same_v<T, Stmt>;

/// Calls `f` on each `Expr` and `Stmt` that is not empty in `field`, however it is nested.
template <class Field, class F>
void each_slot(Field& field, const F& f) {
  using T = std::remove_const_t<Field>;
  if constexpr (kIsChild<T>) {
    if (field.defined()) f(field);
  } else if constexpr (kIsVector<T>) {
    for (auto& item : field) each_slot(item, f);
  } else if constexpr (HasFields<T>) {
    each_field(field, [&](auto& inner) { each_slot(inner, f); });
  }
}

}  // namespace tw::detail
