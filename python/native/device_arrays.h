// Tensors in a GPU's memory, and the stream that a call on them runs in.
#pragma once

#include <optional>
#include <vector>

#include "bindings.h"
#include "runtime/device.h"
#include "tilewright/program.h"

namespace tw::python {

/// Where a call runs, as its arguments have said so far.
struct Venue {
  std::optional<Device> device;  ///< That of its first tensor on a device.
  /// The caller's choice, or else the stream that is current for that tensor.
  std::optional<void*> stream;
  bool chosen = false;  ///< The caller named the stream, and so sees to the order of its own work.
  /// A tensor's library may use or free it in another stream as soon as the call has returned.
  bool must_wait = false;
  std::vector<nb::object> borrowed;  ///< Such tensors, where the caller named the stream.
};

/// Ends a call, also one that failed: keeps what it borrowed until its stream has run.
void hold_until_done(Venue& venue) noexcept;

/// A stream in DLPack's convention, in which 1 is the default one too.
void* stream_of(nb::handle number);

struct DeviceArray {
  nb::object owner;  ///< Keeps the memory alive.
  void* data = nullptr;
  Device device;
  DType dtype = DType::f32;
  Shape shape;
  Shape strides;  ///< In elements. Empty if it is dense.
};

/// Nothing if `object` is no tensor on a device. Otherwise the work on it so far now comes before
/// what is added to the venue's stream.
std::optional<DeviceArray> import_device_array(nb::handle object, const TensorInfo& info,
                                               bool writable, Venue& venue);

/// A NumPy array of the same values and strides, in host memory of its own.
nb::object fetch(const DeviceArray& array);

}  // namespace tw::python
