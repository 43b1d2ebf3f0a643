// How tensors are passed to a kernel.
#pragma once

#include <cstdint>
#include <span>

#include "tilewright/dtype.h"

namespace tw {

/// Someone else's dense, row-major tensor in host memory. It owns neither the data nor the shape.
struct TensorView {
  void* data = nullptr;  ///< Aligned to the size of an element.
  DType dtype = DType::f32;
  std::span<const std::int64_t> shape;
};

}  // namespace tw
