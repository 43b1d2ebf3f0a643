// How tensors are passed to a kernel.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "tilewright/dtype.h"

namespace tw {

/// Where a tensor's memory is.
struct Device {
  enum class Kind : std::uint8_t { host, opencl, cuda };
  Kind kind = Kind::host;
  int index = 0;  ///< Which device of that kind.

  bool operator==(const Device&) const = default;
};

/// Someone else's dense, row-major tensor. It owns neither the data nor the shape.
struct TensorView {
  void* data = nullptr;  ///< Aligned to the size of an element.
  DType dtype = DType::f32;
  std::span<const std::int64_t> shape;
  Device device = {};
};

/// Gives the memory for the output with that number, which will have that shape. The view's own
/// shape must stay valid until the call returns.
using OutputAllocator =
    std::function<TensorView(std::size_t output, std::span<const std::int64_t> shape)>;

}  // namespace tw
