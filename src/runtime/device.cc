#include "runtime/device.h"

#include <exception>
#include <mutex>

#include "support/error.h"

namespace tw {

std::string describe(Device device) {
  if (is_host(device)) return "the host";
  return fmt::format("{} device {}", device.kind == Device::Kind::cuda ? "CUDA" : "OpenCL",
                     device.index);
}

void check_gpu(int32_t status) {
  if (status < 0) fail("{}", tw_error());
}

tw_gpu* open_gpu(Device device) {
  TW_CHECK(!is_host(device));
  tw_gpu* gpu = nullptr;
  check_gpu(
      tw_gpu_open(device.kind == Device::Kind::cuda ? TW_CUDA : TW_OPENCL, device.index, &gpu));
  return gpu;
}

double seconds_on(Device device, FunctionRef<void()> add_work) {
  struct Work {
    FunctionRef<void()> add;
    std::exception_ptr thrown;  ///< It must not pass through C.
  } work{add_work};
  const auto add = [](void* argument) -> int32_t {
    auto& [function, thrown] = *static_cast<Work*>(argument);
    try {
      function();
      return TW_OK;
    } catch (...) {
      thrown = std::current_exception();
      return TW_DEVICE_FAILED;
    }
  };
  double seconds = 0;
  const int32_t status = tw_gpu_time({open_gpu(device)}, add, &work, &seconds);
  if (work.thrown) std::rethrow_exception(work.thrown);
  check_gpu(status);
  return seconds;
}

Tensor copy_to_host(const TensorView& source) {
  if (is_host(source.device)) return Tensor::copy_of(source);
  Tensor copy(source.dtype, Shape(source.shape.begin(), source.shape.end()));
  tw_gpu* gpu = open_gpu(source.device);
  check_gpu(tw_gpu_wait_for_all(gpu));
  check_gpu(tw_gpu_copy({gpu}, TW_TO_HOST, copy.data(), source.data, copy.bytes()));
  return copy;
}

struct DeviceTensor::State {
  State(DType dtype, Shape shape, Device device, void* stream)
      : dtype(dtype), shape(std::move(shape)), device(device), queue{open_gpu(device), stream} {
    check_gpu(tw_gpu_allocate(queue, byte_size(dtype, this->shape), &memory));
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    if (shared) {
      tw_gpu_wait_for_all(queue.gpu);
      queue.stream = nullptr;
    }
    tw_gpu_release(queue, memory);
  }

  const DType dtype;
  const Shape shape;
  const Device device;
  void* memory = nullptr;

  std::mutex mutex;
  tw_queue queue;
  bool shared = false;  ///< A stream that it has left may still be given work on it.
};

DeviceTensor::DeviceTensor(DType dtype, Shape shape, Device device, void* stream)
    : state_(std::make_shared<State>(dtype, std::move(shape), device, stream)) {}

DeviceTensor DeviceTensor::copy_of(const TensorView& source, Device device) {
  TW_CHECK(is_host(source.device));
  DeviceTensor copy(source.dtype, Shape(source.shape.begin(), source.shape.end()), device);
  check_gpu(tw_gpu_copy(copy.state_->queue, TW_TO_DEVICE, copy.state_->memory, source.data,
                        byte_size(source.dtype, source.shape)));
  return copy;
}

TensorView DeviceTensor::view() const {
  return {state_->memory, state_->dtype, state_->shape, state_->device};
}

void* DeviceTensor::stream() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->queue.stream;
}

void DeviceTensor::hand_to(void* stream) const {
  const std::scoped_lock lock(state_->mutex);
  if (stream == state_->queue.stream) return;
  check_gpu(tw_gpu_order(state_->queue, stream));
  state_->queue.stream = stream;
  state_->shared = true;
}

void DeviceTensor::share() const {
  const std::scoped_lock lock(state_->mutex);
  state_->shared = true;
}

}  // namespace tw
