// What the variables and buffers stand for in one generated function.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "codegen/access.h"

namespace tw::cpu {

/// A task is a function of its own. It captures what it finds it needs from the function that
/// starts it, the first time that it looks it up.
class FunctionScope {
 public:
  /// Of an entry.
  explicit FunctionScope(Value context) : context_(context) {}
  /// Of a task, from its three arguments.
  FunctionScope(FunctionScope& outer, Value context, Value worker, Value captured)
      : outer_(&outer), context_(context), worker_(worker), captured_(captured) {}

  Value context() const { return context_; }
  Value worker() const;

  void bind(const Variable& variable, Value value) { variables_[variable.id] = value; }
  void bind(const Buffer& buffer, const Storage& storage) { buffers_[buffer->id] = storage; }
  Value find(const Variable& variable);
  Storage find(const Buffer& buffer);

  /// Emits, in the outer function, the block of captured values, and gives its address.
  Value pack_captures() const;

 private:
  Value capture(Value outside);

  FunctionScope* outer_ = nullptr;
  Value context_;
  Value worker_;
  Value captured_;
  std::vector<Value> captures_;  ///< Scalars of the outer function, one to a slot.
  std::unordered_map<uint64_t, Value> variables_;
  std::unordered_map<uint64_t, Storage> buffers_;
};

}  // namespace tw::cpu
