#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/scope.h"

namespace tw::cpu {

/// Emits the expressions of one statement. They may share nodes, and each is emitted once.
class ExprEmitter {
 public:
  /// The message of each new check is added to `checks`.
  ExprEmitter(SsaBuilder& builder, FunctionScope& scope, std::vector<std::string>& checks)
      : builder_(builder), scope_(scope), checks_(checks) {}

  SsaValue emit(const Expr& e);
  Access access(const std::vector<Expr>& indices, int lanes, const Expr& mask);

 private:
  SsaValue emit_node(const Expr& e);
  /// One lane of a vector of integers that has been emitted.
  SsaValue emit_lane(const Expr& e, int lane);
  SsaValue binary(const Binary& node, int lanes);
  SsaValue choice(const Select& node);
  SsaValue check(const CheckedIndex& node, int lanes);
  SsaValue request(ContextKind kind);

  std::optional<SsaValue> compare_ramp(const Binary& node, int lanes);
  SsaValue emit_in_branch(const Expr& e);
  bool can_fault(const Expr& e);

  SsaBuilder& builder_;
  FunctionScope& scope_;
  std::vector<std::string>& checks_;
  std::unordered_map<const void*, SsaValue> emitted_;
  std::vector<const void*> emitted_order_;
  std::unordered_map<const void*, bool> can_fault_;
};

}  // namespace tw::cpu
