#include "codegen/scope.h"

namespace tw::cpu {
namespace {

constexpr int64_t kSlotBytes = 8;

Address slot(SsaValue block, size_t position, DType type) {
  return {Address{block}.at(static_cast<int64_t>(position) * kSlotBytes, true).pointer, type};
}

}  // namespace

SsaValue FunctionScope::worker() const {
  TW_CHECK(worker_.defined());
  return worker_;
}

SsaValue FunctionScope::find(const Variable& variable) {
  if (const auto found = variables_.find(variable.id); found != variables_.end()) {
    return found->second;
  }
  if (outer_ == nullptr) internal_error("the variable '{}' is not in scope", variable.name);
  return variables_[variable.id] = capture(outer_->find(variable));
}

Storage FunctionScope::find(const Buffer& buffer) {
  if (const auto found = buffers_.find(buffer->id); found != buffers_.end()) return found->second;
  if (outer_ == nullptr) internal_error("the buffer '{}' is not in scope", buffer->name);
  Address start = outer_->find(buffer).start;
  start.pointer = capture(start.pointer);
  return buffers_[buffer->id] = Storage{start};
}

SsaValue FunctionScope::capture(SsaValue outside) {
  if (is_constant(outside)) return outside;
  TW_CHECK(outside.lanes() == 1);
  SsaValue inside;
  outside.builder->at_entry(
      [&] { inside = read(slot(captured_, captures_.size(), outside.dtype())); });
  captures_.push_back(outside);
  return inside;
}

SsaValue FunctionScope::pack_captures() const {
  const SsaValue block =
      context_.builder->stack_memory(static_cast<int64_t>(captures_.size()) * kSlotBytes);
  for (size_t i = 0; i < captures_.size(); ++i) {
    write(slot(block, i, captures_[i].dtype()), captures_[i]);
  }
  return block;
}

}  // namespace tw::cpu
