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
  explicit FunctionScope(SsaValue context) : context_(context) {}
  /// Of a task, from its three arguments.
  FunctionScope(FunctionScope& outer, SsaValue context, SsaValue worker, SsaValue captured)
      : outer_(&outer), context_(context), worker_(worker), captured_(captured) {}

  SsaValue context() const { return context_; }
  SsaValue worker() const;

  void bind(const Variable& variable, SsaValue value) { variables_[variable.id] = value; }
  void bind(const Buffer& buffer, const Storage& storage) { buffers_[buffer->id] = storage; }
  SsaValue find(const Variable& variable);
  Storage find(const Buffer& buffer);

  /// Emits, in the outer function, the block of captured values, and gives its address.
  SsaValue pack_captures() const;

 private:
  SsaValue capture(SsaValue outside);

  FunctionScope* outer_ = nullptr;
  SsaValue context_;
  SsaValue worker_;
  SsaValue captured_;
  std::vector<SsaValue> captures_;  ///< Scalars of the outer function, one to a slot.
  std::unordered_map<uint64_t, SsaValue> variables_;
  std::unordered_map<uint64_t, Storage> buffers_;
};

}  // namespace tw::cpu
