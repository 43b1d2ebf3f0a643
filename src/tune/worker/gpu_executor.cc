#include <algorithm>
#include <functional>
#include <list>
#include <string_view>

#include "plan/loaded_plan.h"
#include "plan/lone_code.h"
#include "support/lists.h"
#include "tune/worker/executor.h"

namespace tw {
namespace {

/// A device has no guard pages, so each tensor is followed by a margin that must not change. Its
/// bytes are those of a NaN, which a read would carry into the result.
constexpr int64_t kMarginBytes = 4096;
constexpr std::byte kMargin{0xff};
/// Loading may mean compiling, and a candidate is timed, checked twice and then raced.
constexpr size_t kMostLoaded = 16;

class GpuExecutor : public Executor {
 public:
  GpuExecutor(const SharedTensors& shared, Device device)
      : shared_(shared), device_(device), queue_{open_gpu(device)} {
    for (const TensorSlot& slot : shared.slots()) {
      const Shape shape = {slot.bytes + kMarginBytes};
      staged_.emplace_back(DType::u8, shape);
      // Each plan makes its own copies of the constants.
      const bool is_constant = slot.role == ParamRole::constant;
      views_.push_back(
          tensors_.emplace_back(DType::u8, is_constant ? Shape() : shape, device).view());
    }
  }

  void run_guarded(const WorkerRequest& request) override {
    watching_the_device([&] {
      upload(request.set, request.bytes);
      load(request).plan.run({.inputs = views_, .sizes = request.sizes.at(0), .device = device_});
      download(request.set, request.bytes);
    });
  }

  double time(const WorkerRequest& request) override {
    double seconds = 0;
    watching_the_device([&] {
      const auto whole = mapped(shared_.slots(), [](const TensorSlot& slot) { return slot.bytes; });
      const bool updates = contains(roles_of(shared_.slots()), ParamRole::inout);
      const Restore restore = [&](bool) { upload(DataSet::ordinary, whole); };
      if (updates || resident_ != std::pair(DataSet::ordinary, whole))
        upload(DataSet::ordinary, whole);
      Loaded& loaded = load(request);
      // The first call packs the constants, and a driver may finish compiling at the first launch.
      if (!std::exchange(loaded.launched, true)) {
        for (const std::vector<int64_t>& sizes : request.sizes) {
          loaded.plan.run({.inputs = views_, .sizes = sizes, .device = device_});
          if (updates) upload(DataSet::ordinary, whole);
        }
        check_gpu(tw_gpu_wait(queue_));
      }
      seconds = time_request(request, loaded.plan, {.inputs = views_, .device = device_},
                             /*is_warm=*/true, updates ? restore : nullptr);
    });
    return seconds;
  }

 private:
  struct Loaded {
    Loaded(std::string key, Plan plan) : key(std::move(key)), plan(std::move(plan)) {}

    std::string key;
    LoadedPlan plan;
    bool launched = false;
  };

  void watching_the_device(FunctionRef<void()> work) {
    try {
      work();
    } catch (const Error& error) {
      if (tw_gpu_wait(queue_) != TW_OK) throw Crash(error.what());
      // Other candidates' packed constants may be what took the memory.
      loaded_.clear();
      throw;
    }
  }

  /// A new plan reads the staged constants at its first call.
  Loaded& load(const WorkerRequest& request) {
    const std::string key = encode(request.code) + encode(constant_hashes_);
    const auto found = std::ranges::find(loaded_, key, &Loaded::key);
    if (found != loaded_.end()) {
      loaded_.splice(loaded_.begin(), loaded_, found);
      return loaded_.front();
    }
    if (loaded_.size() == kMostLoaded) loaded_.pop_back();
    const Gpu gpu = {.api = device_.kind == Device::Kind::cuda ? GpuApi::cuda : GpuApi::opencl};
    return loaded_.emplace_front(
        key, plan_of_code(request.code, {.gpu = gpu}, roles_of(shared_.slots()),
                          mapped(staged_, std::mem_fn(&Tensor::view)), request.sizes.at(0).size()));
  }

  /// The outputs go too, since they hold the poison.
  void upload(DataSet set, const std::vector<int64_t>& sizes) {
    resident_.reset();
    constant_hashes_.clear();
    const std::vector<void*> addresses = shared_.addresses(set, sizes);
    for (size_t i = 0; i < addresses.size(); ++i) {
      std::byte* staged = staged_[i].data();
      std::copy_n(static_cast<const std::byte*>(addresses[i]), sizes[i], staged);
      std::fill_n(staged + sizes[i], kMarginBytes, kMargin);
      if (shared_.slots()[i].role == ParamRole::constant) {
        const std::string_view bytes(static_cast<const char*>(addresses[i]), sizes[i]);
        constant_hashes_.push_back(std::hash<std::string_view>()(bytes));
      } else {
        check_gpu(
            tw_gpu_copy(queue_, TW_TO_DEVICE, views_[i].data, staged, sizes[i] + kMarginBytes));
      }
    }
    resident_ = {set, sizes};
  }

  void download(DataSet set, const std::vector<int64_t>& sizes) {
    const std::vector<void*> addresses = shared_.addresses(set, sizes);
    for (size_t i = 0; i < views_.size(); ++i) {
      if (!is_written(shared_.slots()[i].role)) continue;
      std::byte* staged = staged_[i].data();
      check_gpu(tw_gpu_copy(queue_, TW_TO_HOST, staged, views_[i].data, sizes[i] + kMarginBytes));
      const std::span margin(staged + sizes[i], kMarginBytes);
      if (any_of(margin, [](std::byte byte) { return byte != kMargin; })) {
        throw Crash("it wrote past the end of an output");
      }
      std::copy_n(staged, sizes[i], static_cast<std::byte*>(addresses[i]));
    }
  }

  const SharedTensors& shared_;
  Device device_;
  tw_queue queue_;
  std::vector<DeviceTensor> tensors_;
  std::vector<TensorView> views_;
  std::vector<Tensor> staged_;  ///< Each with its margin, in host memory.
  /// The set whose inputs the device holds, and their bytes.
  std::optional<std::pair<DataSet, std::vector<int64_t>>> resident_;
  /// A plan holds for one value of each constant, and the tuner changes them as it looks for
  /// inputs.
  std::vector<size_t> constant_hashes_;
  std::list<Loaded> loaded_;  ///< The latest first.
};

}  // namespace

std::unique_ptr<Executor> make_gpu_executor(const SharedTensors& shared, Device device) {
  return std::make_unique<GpuExecutor>(shared, device);
}

}  // namespace tw
