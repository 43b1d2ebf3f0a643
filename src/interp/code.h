// Expressions made ready to evaluate many times: variables and buffers are numbered slots.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "interp/scalar.h"
#include "ir/func.h"
#include "runtime/tensor.h"

namespace tw::interp {

struct Code {
  NodeKind kind = NodeKind::IntImm;  ///< Every constant is an `IntImm`.
  DType type = DType::index;
  UnaryOp unary{};
  BinaryOp binary{};
  size_t slot = 0;  ///< Of a variable, or of the buffer of a load.
  Scalar constant{};
  std::vector<Code> operands;  ///< In the order of the node's fields.
  Expr source;
};

/// A buffer, with its shape at the sizes of one call.
struct ShapedBuffer {
  Buffer buffer;
  Shape shape;
};

/// Gives out the slots of one call. The sizes and the parameters have the first ones, in order, and
/// old values the next.
class Slots {
 public:
  /// Throws an `Error` unless the tensors and sizes are those that `func` takes.
  Slots(const Func& func, std::span<const TensorView> tensors, std::span<const int64_t> sizes);

  /// A new slot, which from now on is that of `var`.
  size_t bind(const Var& var);
  size_t slot_of(const Var& var) const;
  size_t slot_of(const Buffer& buffer);
  Code compile(const Expr& e);

  /// One value for each variable's slot, with the sizes in theirs.
  std::vector<Scalar> initial_values() const;
  const std::vector<ShapedBuffer>& buffers() const { return buffers_; }
  int64_t extent(const Expr& e) const;

 private:
  std::vector<Size> sizes_;
  std::vector<int64_t> size_values_;
  size_t variable_count_ = 0;
  std::unordered_map<uint64_t, size_t> variables_;
  std::unordered_map<uint64_t, size_t> buffer_slots_;
  std::vector<ShapedBuffer> buffers_;
};

/// Folds one more index into a row-major position. Out of bounds is an `InternalError`.
int64_t advance_position(int64_t position, int64_t index, const ShapedBuffer& in, size_t dimension);

/// The value of a `CheckedIndex`. Out of range is an `Error`.
int64_t checked(const Code& check, int64_t value, int64_t extent);

}  // namespace tw::interp
