#include "api/device_runner.h"

#include "support/small_buffer.h"

namespace tw {

TensorView DeviceConstants::on(Device device, const std::string& name, const Tensor& value) {
  const std::scoped_lock lock(mutex_);
  auto found = copies_.find({device.index, name});
  if (found == copies_.end()) {
    const DeviceTensor copy = DeviceTensor::copy_of(value.view(), device);
    copy.share();
    found = copies_.emplace(std::pair(device.index, name), copy).first;
  }
  return found->second.view();
}

DeviceRunner::DeviceRunner(Module module, Target target, std::vector<const Tensor*> constants,
                           std::shared_ptr<DeviceConstants> copies)
    : module_(std::move(module)),
      target_(std::move(target)),
      constants_(std::move(constants)),
      copies_(std::move(copies)) {}

const DeviceRunner::Loaded& DeviceRunner::load(Device device) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = loaded_.find(device.index); found != loaded_.end()) return *found->second;
  if (!code_) code_ = emit_object(module_, target_);
  auto loaded = std::make_unique<Loaded>(*code_, device);
  loaded->arguments.resize(constants_.size());
  for (size_t i = 0; i < constants_.size(); ++i) {
    if (constants_[i] == nullptr) continue;
    const auto& [buffer, role] = module_.run.params[i];
    loaded->arguments[i] = as_argument(copies_->on(device, buffer->name, *constants_[i]), role);
  }
  loaded->executable.prepare(loaded->arguments);
  return *(loaded_[device.index] = std::move(loaded));
}

void DeviceRunner::run(Device device, std::span<const TensorView> tensors,
                       std::span<const int64_t> sizes, void* stream) {
  const Loaded& loaded = load(device);
  SmallBuffer<tw_gpu_tensor> arguments(constants_.size());
  for (size_t i = 0; i < constants_.size(); ++i) {
    arguments[i] = constants_[i] != nullptr ? loaded.arguments[i]
                                            : as_argument(tensors[i], module_.run.params[i].role);
  }
  loaded.executable.run(arguments.span(), sizes, stream);
}

}  // namespace tw
