// One GPU module's code, loaded onto a device to be tried. A finished kernel runs as a plan.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "codegen/linker.h"
#include "codegen/object.h"
#include "runtime/device.h"

namespace tw {

/// Every method throws an `Error` if the device fails or its memory runs out.
class DeviceExecutable {
 public:
  DeviceExecutable(ObjectCode code, Device device);

  /// Packs the constants, and is done when it returns. `tensors` has an entry for each of the
  /// kernel's own parameters, of which only the constants are looked at.
  void prepare(std::span<const tw_gpu_tensor> tensors);

  /// The same parameters, constants included. It waits only as `tw_gpu_call` does, and is safe from
  /// many threads at once. It also throws an `Error` if a check fails.
  void run(std::span<const tw_gpu_tensor> tensors, std::span<const int64_t> sizes = {},
           void* stream = nullptr) const;

 private:
  void call(tw_entry entry, std::span<const tw_gpu_tensor> tensors, const int64_t* sizes,
            void* stream) const;

  ObjectCode code_;
  Device device_;
  LinkedObject host_part_;
  tw_entry run_;
  std::vector<tw_gpu_function> functions_;
  std::vector<DeviceTensor> packed_;
  std::unique_ptr<tw_gpu_program, void (*)(tw_gpu_program*)> program_{nullptr, tw_gpu_unload};
};

/// Sets each field of `function`, whose name is then a view of the entry's.
void describe_function(const DeviceEntry& entry, tw_gpu_function& function);

/// A tensor as a call takes it.
tw_gpu_tensor as_argument(const TensorView& tensor, ParamRole role);

}  // namespace tw
