// Runs one schedule of a kernel on GPUs.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "codegen/device_executable.h"

namespace tw {

/// A kernel's constants on each device that it has run on. All its variants share them.
class DeviceConstants {
 public:
  /// Copies `value` the first time. The view is valid while this lives.
  TensorView on(Device device, const std::string& name, const Tensor& value);

 private:
  std::mutex mutex_;
  std::map<std::pair<int, std::string>, DeviceTensor> copies_;
};

/// The device's compiler runs at the first call, and no device is touched before one runs on it.
/// Safe from many threads.
class DeviceRunner {
 public:
  /// `constants` has, for each parameter, its value or null. They must outlive this.
  DeviceRunner(Module module, Target target, std::vector<const Tensor*> constants,
               std::shared_ptr<DeviceConstants> copies);

  /// `tensors` has an entry for each parameter. Those of the constants are not looked at.
  void run(Device device, std::span<const TensorView> tensors, std::span<const int64_t> sizes,
           void* stream);

 private:
  struct Loaded {
    Loaded(const ObjectCode& code, Device device) : executable(code, device) {}

    DeviceExecutable executable;
    std::vector<tw_gpu_tensor> arguments;  ///< With the constants filled in.
  };

  const Loaded& load(Device device);

  const Module module_;
  const Target target_;
  const std::vector<const Tensor*> constants_;
  const std::shared_ptr<DeviceConstants> copies_;

  std::mutex mutex_;
  std::optional<ObjectCode> code_;
  std::map<int, std::unique_ptr<Loaded>> loaded_;  ///< By the device's index.
};

}  // namespace tw
