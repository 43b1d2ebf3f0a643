// Walking and rewriting trees, with copy-on-write mutation.
//
// A rewrite takes its tree by value. A node is edited in place only if the whole path from the root
// is uniquely owned: children are moved out of a unique node and copied out of a shared one, so a
// child of a shared node never looks unique. Hence what another holder sees never changes, no
// change gives back the same node, untouched subtrees stay shared, and a tree that is moved in
// keeps its addresses. If a callback throws, the only nodes with holes die with the rewrite.
#pragma once

#include <utility>
#include <vector>

#include "ir/stmt.h"
#include "support/function_ref.h"

namespace tw {

using ExprRewriter = FunctionRef<Expr(Expr)>;
using StmtRewriter = FunctionRef<Stmt(Stmt)>;
using ExprVisitor = FunctionRef<void(const Expr&)>;
using StmtVisitor = FunctionRef<void(const Stmt&)>;

/// Replaces each direct child, in the order of the fields, by one of the same type. Empty children
/// and binders are passed over.
Expr map_children(Expr e, ExprRewriter on_expr);
Stmt map_children(Stmt s, StmtRewriter on_stmt, ExprRewriter on_expr);
/// The same, leaving the statement's own expressions alone.
Stmt map_children(Stmt s, StmtRewriter on_stmt);

void each_child(const Expr& e, ExprVisitor on_expr);
void each_child(const Stmt& s, StmtVisitor on_stmt, ExprVisitor on_expr);
void each_child(const Stmt& s, StmtVisitor on_stmt);

/// Rewrites every node, children first.
Expr rewrite_exprs(Expr root, ExprRewriter f);
Stmt rewrite_exprs(Stmt root, ExprRewriter f);
Stmt rewrite_stmts(Stmt root, StmtRewriter f);

/// Visits every node, parents first.
void visit_exprs(const Expr& root, ExprVisitor f);
void visit_exprs(const Stmt& root, ExprVisitor f);
void visit_stmts(const Stmt& root, StmtVisitor f);

/// Rewrites every `T` under `root`, children first. `f` takes a `Ref<T>` by value.
template <class T, class Root, class F>
auto rewrite(Root root, const F& f) {
  using Family = typename T::Family;
  const auto on_node = [&](Family node) -> Family {
    if (node.template as<T>() == nullptr) return node;
    return f(Ref<T>(std::move(node)));
  };
  if constexpr (std::is_same_v<Family, Stmt>) {
    return rewrite_stmts(std::move(root), on_node);
  } else {
    return rewrite_exprs(std::move(root), on_node);
  }
}

/// Calls `f(const T&)` on every `T` under `root`, parents first.
template <class T, class Root, class F>
void visit(const Root& root, const F& f) {
  const auto on_node = [&](const typename T::Family& node) {
    if (const T* found = node.template as<T>()) f(*found);
  };
  if constexpr (std::is_same_v<typename T::Family, Stmt>) {
    visit_stmts(root, on_node);
  } else {
    visit_exprs(root, on_node);
  }
}

/// Whether there is a `T` under `root`.
template <class T, class Root>
bool has_node(const Root& root) {
  bool found = false;
  visit<T>(root, [&](const T&) { found = true; });
  return found;
}

/// Calls `f(address, is_written)` on each `Address` of the statement itself.
void each_address(const Stmt& s, FunctionRef<void(const Address&, bool)> f);
/// Lets `change` edit each of them.
Stmt map_addresses(Stmt s, FunctionRef<void(Address&)> change);

/// Variables and what to put in their place, all at once.
using Substitution = std::vector<std::pair<Var, Expr>>;

Expr substitute(Expr e, const Substitution& values);
Stmt substitute(Stmt s, const Substitution& values);
std::vector<Expr> substitute(std::vector<Expr> list, const Substitution& values);

bool uses(const Expr& e, const Var& var);
bool uses(const Stmt& s, const Var& var);
/// The variables in `e`, in order of first use.
std::vector<Var> variables_of(const Expr& e);
/// The nodes in `e`, counting a shared one each time.
int64_t node_count(const Expr& e);

/// How this thread's rewrites have changed nodes so far.
struct MutationCounts {
  uint64_t in_place = 0;  ///< Unique nodes that were given a different child.
  uint64_t copied = 0;    ///< Shared nodes that were copied to be given one.
};
MutationCounts mutation_counts();

}  // namespace tw
