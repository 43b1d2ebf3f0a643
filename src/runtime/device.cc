#include "runtime/device.h"

#include <exception>
#include <mutex>

#include "runtime/safe_points.h"
#include "support/error.h"
#include "support/lists.h"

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

tw_queue own_queue(Device device) {
  tw_queue queue{};
  check_gpu(tw_gpu_own_queue(open_gpu(device), &queue));
  return queue;
}

namespace {

/// Memory that is to be released once the work in some streams has run.
struct Remains {
  tw_queue queue;
  void* memory;
  std::vector<void*> other_streams;

  bool is_captured() const {
    const auto is_capturing = [&](void* stream) {
      return tw_gpu_is_capturing({queue.gpu, stream});
    };
    return is_capturing(queue.stream) || any_of(other_streams, is_capturing);
  }

  void release() const {
    for (void* stream : other_streams) tw_gpu_order({queue.gpu, stream}, queue.stream);
    tw_gpu_release(queue, memory);
  }
};

/// A release would become a part of a graph that is being captured, so it waits for a later one.
void release_soon(Remains remains) {
  struct Waiting {
    ForkSafeMutex mutex;
    std::vector<Remains> all;
  };
  static auto* const waiting = new Waiting();  // Tensors may go as the process exits.
  const std::scoped_lock lock(waiting->mutex);
  waiting->all.push_back(std::move(remains));
  std::erase_if(waiting->all, [](const Remains& own) {
    const bool is_free = !own.is_captured();
    if (is_free) own.release();
    return is_free;
  });
}

}  // namespace

struct DeviceTensor::State {
  State(DType dtype, Shape shape, Device device, void* stream)
      : dtype(dtype), shape(std::move(shape)), device(device), queue{open_gpu(device), stream} {
    if (tw_gpu_is_capturing(queue))
      fail("a call that is captured in a graph cannot allocate its outputs; pass them in out=");
    check_gpu(tw_gpu_allocate(queue, byte_size(dtype, this->shape), &memory));
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    if (is_lent_to_all) tw_gpu_wait_for_all(queue.gpu);
    release_soon({queue, memory, std::move(borrowers)});
  }

  const DType dtype;
  const Shape shape;
  const Device device;
  void* memory = nullptr;

  std::mutex mutex;
  tw_queue queue;
  std::vector<void*> borrowers;  ///< The streams in which other libraries may work on it.
  bool is_lent_to_all = false;
};

DeviceTensor::DeviceTensor(DType dtype, Shape shape, Device device, void* stream)
    : state_(std::make_shared<State>(dtype, std::move(shape), device, stream)) {}

DeviceTensor DeviceTensor::copy_of(const TensorView& source, Device device, void* stream) {
  TW_CHECK(is_host(source.device));
  DeviceTensor copy(source.dtype, Shape(source.shape.begin(), source.shape.end()), device, stream);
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
  // A graph can wait for nothing outside itself, and runs at times that only its owner knows.
  if (stream == state_->queue.stream || tw_gpu_is_capturing({state_->queue.gpu, stream})) return;
  check_gpu(tw_gpu_order(state_->queue, stream));
  state_->queue.stream = stream;
}

void DeviceTensor::leave_thread() const {
  if (stream() == TW_THREADS_STREAM) hand_to(own_queue(state_->device).stream);
}

void DeviceTensor::lend_to(std::optional<void*> stream) const {
  if (stream) hand_to(*stream);
  leave_thread();
  const std::scoped_lock lock(state_->mutex);
  if (stream && *stream != TW_THREADS_STREAM) {
    add_once(state_->borrowers, *stream);
  } else {
    state_->is_lent_to_all = true;
  }
}

}  // namespace tw
