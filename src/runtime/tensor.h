// Tensors that own their memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "support/dtype.h"
#include "tilewright/tensor.h"

namespace tw {

using Shape = std::vector<int64_t>;

/// The bytes of a dense tensor. Throws an `Error` if an extent is negative or the size overflows.
int64_t byte_size(DType dtype, std::span<const int64_t> shape);
/// For example "f32[2, 3]".
std::string describe(DType dtype, std::span<const int64_t> shape);

/// Where a tensor's memory lies.
enum class Placement : uint8_t {
  aligned,       ///< On a cache line; a large tensor is on huge pages where the system allows.
  own_pages,     ///< The same, and the system gets the memory back as soon as it is freed.
  before_guard,  ///< The byte after its last cannot be read or written.
  after_guard,   ///< The byte before its first cannot be read or written.
};

/// A dense, row-major tensor. Copies share the memory.
class Tensor {
 public:
  Tensor() = default;
  /// The elements are not initialised. Throws an `Error` if memory has run out.
  Tensor(DType dtype, Shape shape, Placement placement = Placement::aligned);
  /// A tensor in memory that `memory` keeps, such as a part of a mapped file.
  Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> memory);
  static Tensor copy_of(const TensorView& source, Placement placement = Placement::aligned);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t bytes() const { return bytes_; }
  int64_t size() const { return bytes_ / size_of(dtype_); }
  std::byte* data() const { return memory_.get(); }
  /// Valid while this object is neither moved nor destroyed.
  TensorView view() const { return {data(), dtype_, shape_}; }

  template <class T>
  std::span<T> elements() const {
    return {reinterpret_cast<T*>(data()), static_cast<size_t>(bytes_) / sizeof(T)};
  }

  /// The element at a row-major position, of any type, as a `double`.
  double get(int64_t position) const;
  /// Rounds `value` to a float type; for any other it must be a whole number that fits.
  void set(int64_t position, double value) const;

 private:
  DType dtype_ = DType::f32;
  Shape shape_;
  int64_t bytes_ = 0;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace tw
