#include "ir/rewrite.h"

#include "ir/dispatch.h"
#include "support/lists.h"

namespace tw {
namespace {

using detail::dispatch;
using detail::each_slot;

thread_local MutationCounts counts;

/// Sends a child to the callback of its family. A family without one is passed over.
struct Callbacks {
  const StmtRewriter* on_stmt;
  const ExprRewriter* on_expr;

  Stmt operator()(Stmt s) const {
    return on_stmt != nullptr ? (*on_stmt)(std::move(s)) : std::move(s);
  }
  Expr operator()(Expr e) const {
    return on_expr != nullptr ? (*on_expr)(std::move(e)) : std::move(e);
  }
};

template <class T>
void edit_in_place(T& fields, Callbacks f) {
  bool changed = false;
  each_slot(fields, [&](auto& child) {
    const void* before = child.address();
    child = f(std::move(child));
    changed = changed || child.address() != before;
  });
  if (changed) ++counts.in_place;
}

template <class T>
void copy_if_changed(Ref<T>& node, Callbacks f) {
  // The shared node keeps its own handle to each child, so here the same address does mean
  // unchanged.
  std::vector<std::pair<size_t, Handle>> changes;
  size_t position = 0;
  each_slot(*node, [&](const auto& child) {
    auto result = f(child);
    if (!result.same_as(child)) changes.emplace_back(position, std::move(result));
    ++position;
  });
  if (changes.empty()) return;
  ++counts.copied;
  position = 0;
  auto next = changes.begin();
  each_slot(node.edit(), [&](Handle& child) {
    if (next != changes.end() && next->first == position) child = std::move((next++)->second);
    ++position;
  });
}

template <class Family>
Family map_node(Family handle, Callbacks f) {
  if (!handle.defined()) return handle;
  return dispatch<Family>(handle.kind(), [&]<class T>(std::type_identity<T>) -> Family {
    Ref<T> node(std::move(handle));
    if (node.unique()) {
      edit_in_place(node.edit(), f);
    } else {
      copy_if_changed(node, f);
    }
    return node;
  });
}

template <class Family>
void visit_children(const Family& handle, StmtVisitor on_stmt, ExprVisitor on_expr) {
  if (!handle.defined()) return;
  dispatch<Family>(handle.kind(), [&]<class T>(std::type_identity<T>) {
    each_slot(*handle.template as<T>(), [&]<class Child>(const Child& child) {
      if constexpr (std::is_same_v<Child, Stmt>) {
        on_stmt(child);
      } else {
        on_expr(child);
      }
    });
  });
}

constexpr auto kIgnore = [](const Handle&) {};

template <class Root>
Root substitute_in(Root root, const Substitution& values) {
  if (values.empty()) return root;
  return rewrite_exprs(std::move(root), [&](Expr e) {
    if (e.kind() != NodeKind::Variable) return e;
    for (const auto& [var, value] : values) {
      if (var.same_as(e)) return value;
    }
    return e;
  });
}

template <class Root>
bool uses_in(const Root& root, const Var& var) {
  bool found = false;
  visit_exprs(root, [&](const Expr& e) { found = found || e.same_as(var); });
  return found;
}

}  // namespace

Expr map_children(Expr e, ExprRewriter on_expr) {
  return map_node(std::move(e), {nullptr, &on_expr});
}

Stmt map_children(Stmt s, StmtRewriter on_stmt, ExprRewriter on_expr) {
  return map_node(std::move(s), {&on_stmt, &on_expr});
}

Stmt map_children(Stmt s, StmtRewriter on_stmt) {
  return map_node(std::move(s), {&on_stmt, nullptr});
}

void each_child(const Expr& e, ExprVisitor on_expr) { visit_children(e, kIgnore, on_expr); }

void each_child(const Stmt& s, StmtVisitor on_stmt, ExprVisitor on_expr) {
  visit_children(s, on_stmt, on_expr);
}

void each_child(const Stmt& s, StmtVisitor on_stmt) { visit_children(s, on_stmt, kIgnore); }

Expr rewrite_exprs(Expr root, ExprRewriter f) {
  if (!root.defined()) return root;
  return f(map_children(std::move(root), [&](Expr e) { return rewrite_exprs(std::move(e), f); }));
}

Stmt rewrite_exprs(Stmt root, ExprRewriter f) {
  return map_children(
      std::move(root), [&](Stmt s) { return rewrite_exprs(std::move(s), f); },
      [&](Expr e) { return rewrite_exprs(std::move(e), f); });
}

Stmt rewrite_stmts(Stmt root, StmtRewriter f) {
  if (!root.defined()) return root;
  return f(map_children(std::move(root), [&](Stmt s) { return rewrite_stmts(std::move(s), f); }));
}

void visit_exprs(const Expr& root, ExprVisitor f) {
  if (!root.defined()) return;
  f(root);
  each_child(root, [&](const Expr& e) { visit_exprs(e, f); });
}

void visit_exprs(const Stmt& root, ExprVisitor f) {
  each_child(
      root, [&](const Stmt& s) { visit_exprs(s, f); }, [&](const Expr& e) { visit_exprs(e, f); });
}

void visit_stmts(const Stmt& root, StmtVisitor f) {
  if (!root.defined()) return;
  f(root);
  each_child(root, [&](const Stmt& s) { visit_stmts(s, f); });
}

void each_address(const Stmt& s, FunctionRef<void(const Address&, bool)> f) {
  if (!s.defined()) return;
  dispatch<Stmt>(s.kind(), [&]<class T>(std::type_identity<T>) {
    // Every statement lists what it writes first.
    bool is_first = true;
    each_field(*s.as<T>(), [&]<class Field>(const Field& field) {
      if constexpr (std::is_same_v<Field, Address>) f(field, std::exchange(is_first, false));
    });
  });
}

Stmt map_addresses(Stmt s, FunctionRef<void(Address&)> change) {
  bool has_any = false;
  each_address(s, [&](const Address&, bool) { has_any = true; });
  if (!has_any) return s;
  return dispatch<Stmt>(s.kind(), [&]<class T>(std::type_identity<T>) -> Stmt {
    Ref<T> node(std::move(s));
    each_field(node.edit(), [&]<class Field>(Field& field) {
      if constexpr (std::is_same_v<Field, Address>) change(field);
    });
    return node;
  });
}

Expr substitute(Expr e, const Substitution& values) { return substitute_in(std::move(e), values); }

Stmt substitute(Stmt s, const Substitution& values) { return substitute_in(std::move(s), values); }

std::vector<Expr> substitute(std::vector<Expr> list, const Substitution& values) {
  for (Expr& e : list) e = substitute(std::move(e), values);
  return list;
}

bool uses(const Expr& e, const Var& var) {
  // The prover asks this of index arithmetic all the time, so that is spared the callbacks.
  if (const auto* node = e.as<Binary>()) return uses(node->a, var) || uses(node->b, var);
  if (e.as<Variable>() != nullptr || e.as<IntImm>() != nullptr) return e.same_as(var);
  return uses_in(e, var);
}

bool uses(const Stmt& s, const Var& var) { return uses_in(s, var); }

std::vector<Var> variables_of(const Expr& e) {
  std::vector<Var> found;
  visit_exprs(e, [&](const Expr& node) {
    if (node.kind() == NodeKind::Variable) add_once(found, Var(node));
  });
  return found;
}

int64_t node_count(const Expr& e) {
  int64_t count = 0;
  visit_exprs(e, [&](const Expr&) { ++count; });
  return count;
}

MutationCounts mutation_counts() { return counts; }

}  // namespace tw
