// GPUs and their memory, over the runtime's core, with errors as exceptions.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/core/gpu/gpu.h"
#include "runtime/tensor.h"
#include "support/function_ref.h"

namespace tw {

constexpr bool is_host(Device device) { return device.kind == Device::Kind::host; }
/// For messages: "the host", "CUDA device 0".
std::string describe(Device device);

/// Throws the `Error` that a negative status of the core stands for.
void check_gpu(int32_t status);
/// Throws an `Error` if there is no such driver or device.
tw_gpu* open_gpu(Device device);
/// As `tw_gpu_own_queue`.
tw_queue own_queue(Device device);

/// The time on the device's clock of the work that `add_work` adds to its default stream.
double seconds_on(Device device, FunctionRef<void()> add_work);

/// A copy in host memory of a tensor that is anywhere, once all work on its device is done.
Tensor copy_to_host(const TensorView& source);

/// A dense, row-major tensor in a device's memory. Copies share the memory.
///
/// It belongs to the stream that used it last, and is released in that stream's order.
class DeviceTensor {
 public:
  /// The elements are not initialised. Throws an `Error` if memory has run out.
  DeviceTensor(DType dtype, Shape shape, Device device, void* stream = nullptr);
  /// `source` is in host memory.
  static DeviceTensor copy_of(const TensorView& source, Device device, void* stream = nullptr);

  /// Valid while a copy of this lives.
  TensorView view() const;
  void* stream() const;

  /// Makes what is added to `stream` from now on wait for the work on this tensor so far.
  void hand_to(void* stream) const;
  /// Follows work on it in a thread's own stream, which no other thread could wait for.
  void leave_thread() const;
  /// Hands it to another library, whose work in that stream its release waits for. With no stream
  /// that waits for the whole device.
  void lend_to(std::optional<void*> stream) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tw
