#include "interp/code.h"

#include <algorithm>

#include "ir/evaluate.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw::interp {

Slots::Slots(const Func& func, std::span<const TensorView> tensors, std::span<const int64_t> sizes)
    : sizes_(func.sizes), size_values_(sizes.begin(), sizes.end()) {
  if (tensors.size() != func.params.size() || sizes.size() != func.sizes.size()) {
    fail("'{}' takes {} tensors and {} sizes, not {} and {}", func.name, func.params.size(),
         func.sizes.size(), tensors.size(), sizes.size());
  }
  for (const Size& size : func.sizes) {
    const int64_t value = sizes[bind(size.var)];
    if (value < size.lo || value > size.hi) {
      fail("the size '{}' is {}, but must be from {} to {}", size.var->name, value, size.lo,
           size.hi);
    }
  }
  for (const Param& param : func.params) {
    const size_t slot = slot_of(param.buffer);
    const TensorView& tensor = tensors[slot];
    const Shape& shape = buffers_[slot].shape;
    if (tensor.dtype != param.buffer->dtype || !std::ranges::equal(tensor.shape, shape)) {
      fail("'{}' must be {}, not {}", param.buffer->name, describe(param.buffer->dtype, shape),
           describe(tensor.dtype, tensor.shape));
    }
  }
  for (const OldValue& old : func.old_values) slot_of(old.buffer);
}

size_t Slots::bind(const Var& var) { return variables_[var->id] = variable_count_++; }

size_t Slots::slot_of(const Var& var) const {
  const auto found = variables_.find(var->id);
  if (found == variables_.end()) internal_error("the variable '{}' is not bound", var->name);
  return found->second;
}

size_t Slots::slot_of(const Buffer& buffer) {
  const auto [entry, added] = buffer_slots_.emplace(buffer->id, buffers_.size());
  if (added) {
    buffers_.push_back({buffer, mapped(buffer->shape, [&](const Expr& e) { return extent(e); })});
  }
  return entry->second;
}

int64_t Slots::extent(const Expr& e) const { return evaluate_extent(e, sizes_, size_values_); }

Code Slots::compile(const Expr& e) {
  if (e.lanes() != 1) internal_error("the interpreter takes no vectors: {}", to_string(e));
  Code code{.kind = e.kind(), .type = e.dtype(), .source = e};
  switch (e.kind()) {
    case NodeKind::IntImm: code.constant = whole(e.as<IntImm>()->value); break;
    case NodeKind::FloatImm:
      code.kind = NodeKind::IntImm;
      code.constant = real(e.as<FloatImm>()->value);
      break;
    case NodeKind::Variable: code.slot = slot_of(Var(e)); break;
    case NodeKind::Unary: code.unary = e.as<Unary>()->op; break;
    case NodeKind::Binary: code.binary = e.as<Binary>()->op; break;
    case NodeKind::Load: code.slot = slot_of(e.as<Load>()->buffer); break;
    case NodeKind::Cast:
    case NodeKind::MulAdd:
    case NodeKind::Select:
    case NodeKind::CheckedIndex: break;
    default: internal_error("the interpreter takes no lowered code: {}", to_string(e));
  }
  each_child(e, [&](const Expr& child) { code.operands.push_back(compile(child)); });
  return code;
}

std::vector<Scalar> Slots::initial_values() const {
  std::vector<Scalar> values = mapped(size_values_, whole);
  values.resize(variable_count_);
  return values;
}

int64_t advance_position(int64_t position, int64_t index, const ShapedBuffer& in,
                         size_t dimension) {
  const int64_t extent = in.shape[dimension];
  if (index < 0 || index >= extent) {
    internal_error("index {} is out of bounds in dimension {} of '{}', which is {}", index,
                   dimension, in.buffer->name, describe(in.buffer->dtype, in.shape));
  }
  return position * extent + index;
}

int64_t checked(const Code& check, int64_t value, int64_t extent) {
  if (value < 0 || value >= extent) throw Error(check.source.as<CheckedIndex>()->place);
  return value;
}

}  // namespace tw::interp
