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
  ExprEmitter(Builder& builder, FunctionScope& scope, std::vector<std::string>& checks)
      : builder_(builder), scope_(scope), checks_(checks) {}

  Value emit(const Expr& e);
  Access access(const std::vector<Expr>& indices, int lanes, const Expr& mask);

 private:
  Value emit_node(const IntImm& node, Type type);
  Value emit_node(const FloatImm& node, Type type);
  Value emit_node(const Variable& node, Type type);
  Value emit_node(const Unary& node, Type type);
  Value emit_node(const Binary& node, Type type);
  Value emit_node(const MulAdd& node, Type type);
  Value emit_node(const Cast& node, Type type);
  Value emit_node(const Select& node, Type type);
  Value emit_node(const Load& node, Type type);
  Value emit_node(const CheckedIndex& node, Type type);
  Value emit_node(const Ramp& node, Type type);
  Value emit_node(const Broadcast& node, Type type);
  Value emit_node(const Shuffle& node, Type type);
  Value emit_node(const ReduceLanes& node, Type type);
  Value emit_node(const Instruction& node, Type type);
  Value emit_node(const Context& node, Type type);
  static Value emit_node(const auto& /*node*/, Type /*type*/) {
    internal_error("an expression for a GPU is in code for the CPU");
  }

  std::optional<Value> compare_ramp(const Binary& node, int lanes);
  Value emit_in_branch(const Expr& e);
  bool can_fault(const Expr& e);

  Builder& builder_;
  FunctionScope& scope_;
  std::vector<std::string>& checks_;
  std::unordered_map<const void*, Value> emitted_;
  std::vector<const void*> emitted_order_;
  std::unordered_map<const void*, bool> can_fault_;
};

}  // namespace tw::cpu
