#include "codegen/device_executable.h"

#include <algorithm>

#include "support/error.h"
#include "support/small_buffer.h"

namespace tw {

DeviceExecutable::DeviceExecutable(ObjectCode code, Device device)
    : code_(std::move(code)),
      device_(device),
      host_part_(code_.bytes),
      run_(host_part_.entry("tw_run")) {
  for (const DeviceEntry& entry : code_.device_entries) {
    describe_function(entry, functions_.emplace_back());
  }
  tw_gpu_program* program = nullptr;
  check_gpu(tw_gpu_load(open_gpu(device), code_.device_image.c_str(), functions_.data(),
                        static_cast<int32_t>(functions_.size()), &program));
  program_.reset(program);
  for (const int64_t bytes : code_.packed_bytes) {
    packed_.emplace_back(DType::u8, Shape{bytes}, device).share();
  }
}

void DeviceExecutable::prepare(std::span<const tw_gpu_tensor> tensors) {
  call(host_part_.entry("tw_prepare"), tensors, nullptr, nullptr);
  // Calls may come on any stream.
  check_gpu(tw_gpu_wait({open_gpu(device_)}));
}

void DeviceExecutable::run(std::span<const tw_gpu_tensor> tensors, std::span<const int64_t> sizes,
                           void* stream) const {
  call(run_, tensors, sizes.data(), stream);
}

void DeviceExecutable::call(tw_entry entry, std::span<const tw_gpu_tensor> tensors,
                            const int64_t* sizes, void* stream) const {
  const size_t count = tensors.size() + packed_.size();
  SmallBuffer<tw_gpu_tensor> all(count);
  std::ranges::copy(tensors, all.span().begin());
  for (size_t i = 0; i < packed_.size(); ++i) {
    all[tensors.size() + i] = as_argument(packed_[i].view(), ParamRole::packed);
  }
  const int32_t status = tw_gpu_call(program_.get(), entry, stream, all.span().data(),
                                     static_cast<int32_t>(count), sizes);
  check_gpu(status);
  if (status > 0) fail("{}", code_.checks.at(status - 1));
}

void describe_function(const DeviceEntry& entry, tw_gpu_function& function) {
  function.name = entry.name.c_str();
  for (size_t axis = 0; axis < 3; ++axis) function.block[axis] = entry.block.at(axis);
  function.shared_bytes = entry.shared_bytes;
  function.buffers = entry.buffers;
  function.scalars = entry.sizes;
  function.checked = entry.checked;
}

tw_gpu_tensor as_argument(const TensorView& tensor, ParamRole role) {
  return {.data = tensor.data,
          .bytes = byte_size(tensor.dtype, tensor.shape),
          .on_host = is_host(tensor.device),
          .written = is_written(role),
          .updated = role == ParamRole::inout};
}

}  // namespace tw
