// What passes from one node to another.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "ir/expr.h"

namespace tw::onnx {

struct SmallType;

/// An optional value is what it holds, or is `none`.
struct Value {
  enum class Kind : uint8_t {
    none,
    tensor,
    list,  ///< A sequence whose length is known now.
    /// Any other sequence, as two tensors: its items joined along their first axes, and the length
    /// of each along that axis. Scalars count as vectors of one element.
    rows,
  };

  Value() = default;
  Value(Buffer tensor, const SmallType* small = nullptr)
      : kind(Kind::tensor), tensors{std::move(tensor)}, small(small) {}
  Value(Kind kind, std::vector<Buffer> tensors) : kind(kind), tensors(std::move(tensors)) {}

  bool is_sequence() const { return kind == Kind::list || kind == Kind::rows; }

  Kind kind = Kind::none;
  std::vector<Buffer> tensors;
  const SmallType* small = nullptr;  ///< The type that a tensor stands for, if it is such a one.
  Expr length;                       ///< Of every item of rows, if it is known to be one.
  bool has_scalars = false;          ///< Of rows.
};

using Values = std::vector<Value>;

}  // namespace tw::onnx
