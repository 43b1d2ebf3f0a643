// Structural equality, order and hashing.
#pragma once

#include <compare>
#include <cstdint>

#include "ir/func.h"

namespace tw {

/// A total order of expressions, in which variables and buffers stand by age.
std::strong_ordering compare(const Expr& a, const Expr& b);
struct ExprOrder {
  bool operator()(const Expr& a, const Expr& b) const { return std::is_lt(compare(a, b)); }
};
/// The same tree over the same variables and buffers.
inline bool equal(const Expr& a, const Expr& b) { return std::is_eq(compare(a, b)); }

/// The same tree, up to the identities and names of the variables and buffers that it binds.
bool equal(const Stmt& a, const Stmt& b);
bool equal(const Func& a, const Func& b);

/// Equal functions have equal hashes, in any process. It changes with the IR, so never store it.
uint64_t structural_hash(const Func& func);

}  // namespace tw
