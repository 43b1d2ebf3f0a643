// Python's arrays and numbers as tensors.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "bindings.h"
#include "device_arrays.h"
#include "dlpack.h"
#include "pytorch.h"
#include "tilewright/program.h"
#include "tilewright/tensor.h"

namespace tw::python {

/// Whether it is a number for an input whose type is open. It is then read as the type that the
/// tensors decide.
bool takes_type_of_others(nb::handle object, const TensorInfo& info);

/// Keeps one tensor of a call alive, and its view valid without the GIL. For a dense NumPy array or
/// a number it allocates nothing. The kernel checks the dtype and the shape of the view.
class Argument {
 public:
  Argument() = default;
  Argument(const Argument&) = delete;
  Argument& operator=(const Argument&) = delete;
  ~Argument() = default;

  /// Copies what is not aligned and in this machine's byte order, and what is not dense unless it
  /// `keeps_strides` on the host.
  TensorView read(nb::handle object, const TensorInfo& info, Venue& venue,
                  bool keeps_strides = false);
  /// The same with `keeps_strides`, but refuses what that would copy, and what is read-only.
  TensorView write(nb::handle object, const TensorInfo& info, Venue& venue);
  /// Makes a `DeviceTensor` if the venue has a device, else a NumPy array whose data starts on a
  /// cache line.
  TensorView allocate(std::span<const int64_t> shape, const TensorInfo& info, const Venue& venue);

  /// Tells the tensor's library that the call is about to write it, if it is and the library cares.
  void announce_write() const {
    if (written_tensor_.is_valid()) torch_rule("announce_write")(written_tensor_);
  }

  /// Those of the view, in elements. Empty if it is dense.
  const Shape& strides() const { return strides_; }
  /// The object that holds the tensor.
  const nb::object& array() const { return array_; }
  /// Whether this was copied from memory that `other` shares, which its view no longer shows.
  bool copied_from(const Argument& other) const;

 private:
  TensorView view(DType dtype);
  TensorView view(DeviceArray array);
  TensorView read_host(TypedArray typed, const TensorInfo& info, bool keeps_strides);

  nb::object array_;
  nb::object original_;        ///< The array that was copied, if one was.
  nb::object written_tensor_;  ///< Only if it is PyTorch's.
  /// The shape, since another thread could reshape the array; or the bits of a number.
  std::array<int64_t, 8> storage_;
  Shape device_shape_;
  Shape strides_;
};

}  // namespace tw::python
