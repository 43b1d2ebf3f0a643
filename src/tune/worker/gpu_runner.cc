#include <algorithm>
#include <list>

#include "codegen/device_executable.h"
#include "support/lists.h"
#include "tune/timing.h"
#include "tune/worker/runner.h"

namespace tw {
namespace {

/// A device has no guard pages, so each tensor is followed by a margin that must not change. Its
/// bytes are those of a NaN, which a read would carry into the result.
constexpr int64_t kMarginBytes = 4096;
constexpr std::byte kMargin{0xff};
/// Loading may mean compiling, and a candidate is timed, checked twice and then raced.
constexpr size_t kMostLoaded = 16;

class GpuRunner : public Runner {
 public:
  GpuRunner(const SharedTensors& shared, Device device)
      : shared_(shared), device_(device), queue_{open_gpu(device)} {
    int64_t largest = 0;
    for (const TensorSlot& slot : shared.slots()) {
      const DeviceTensor& tensor =
          tensors_.emplace_back(DType::u8, Shape{slot.bytes + kMarginBytes}, device);
      arguments_.push_back(as_argument(tensor.view(), slot.role));
      largest = std::max(largest, slot.bytes);
    }
    staging_ = Tensor(DType::u8, {largest + kMarginBytes});
  }

  void run_guarded(const WorkOrder& order) override {
    watching_the_device([&] {
      upload(order.set, order.bytes);
      DeviceExecutable& executable = load(order.code).executable;
      executable.prepare(arguments_);
      executable.run(arguments_, order.sizes.at(0));
      download(order.set, order.bytes);
    });
  }

  double time(const WorkOrder& order) override {
    double seconds = 0;
    watching_the_device([&] {
      const auto whole = mapped(shared_.slots(), [](const TensorSlot& slot) { return slot.bytes; });
      if (resident_ != std::pair(DataSet::ordinary, whole)) upload(DataSet::ordinary, whole);
      Loaded& loaded = load(order.code);
      loaded.executable.prepare(arguments_);
      const bool updates = any_of(
          shared_.slots(), [](const TensorSlot& slot) { return slot.role == ParamRole::inout; });
      const auto once = [&](std::span<const int64_t> sizes) {
        if (updates) upload(DataSet::ordinary, whole);
        return seconds_on(device_, [&] { loaded.executable.run(arguments_, sizes); });
      };
      // A driver may finish compiling at the first launch.
      if (!std::exchange(loaded.launched, true)) mean_over_sizes(order, once);
      seconds = mean_over_sizes(order, once);
      if (seconds > std::clamp(order.plan.hopeless, kTellingFirstRun, kSelfWarmingRun)) return;
      const double effort = order.plan.seconds / static_cast<double>(order.sizes.size());
      seconds = mean_over_sizes(order, [&](std::span<const int64_t> sizes) {
        if (updates) return median_of_single_calls([&] { return once(sizes); }, effort);
        const auto call = [&] { loaded.executable.run(arguments_, sizes); };
        return time_calls(device_, call, effort, 1).median_seconds;
      });
    });
    return seconds;
  }

 private:
  struct Loaded {
    Loaded(const ObjectCode& code, Device device) : key(encode(code)), executable(code, device) {}

    std::string key;
    DeviceExecutable executable;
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

  Loaded& load(const ObjectCode& code) {
    const auto found = std::ranges::find(loaded_, encode(code), &Loaded::key);
    if (found != loaded_.end()) {
      loaded_.splice(loaded_.begin(), loaded_, found);
    } else {
      if (loaded_.size() == kMostLoaded) loaded_.pop_back();
      loaded_.emplace_front(code, device_);
    }
    return loaded_.front();
  }

  /// The outputs go too, since they hold the poison.
  void upload(DataSet set, const std::vector<int64_t>& sizes) {
    resident_.reset();
    const std::vector<void*> addresses = shared_.addresses(set, sizes);
    for (size_t i = 0; i < addresses.size(); ++i) {
      std::copy_n(static_cast<const std::byte*>(addresses[i]), sizes[i], staging_.data());
      std::fill_n(staging_.data() + sizes[i], kMarginBytes, kMargin);
      check_gpu(tw_gpu_copy(queue_, TW_TO_DEVICE, arguments_[i].data, staging_.data(),
                            sizes[i] + kMarginBytes));
    }
    resident_ = {set, sizes};
  }

  void download(DataSet set, const std::vector<int64_t>& sizes) {
    const std::vector<void*> addresses = shared_.addresses(set, sizes);
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const ParamRole role = shared_.slots()[i].role;
      const int64_t bytes = sizes[i];
      if (!is_written(role)) continue;
      check_gpu(tw_gpu_copy(queue_, TW_TO_HOST, staging_.data(), arguments_[i].data,
                            bytes + kMarginBytes));
      const std::span margin(staging_.data() + bytes, kMarginBytes);
      if (any_of(margin, [](std::byte byte) { return byte != kMargin; })) {
        throw Crash("it wrote past the end of an output");
      }
      std::copy_n(staging_.data(), bytes, static_cast<std::byte*>(addresses[i]));
    }
  }

  const SharedTensors& shared_;
  Device device_;
  tw_queue queue_;
  std::vector<DeviceTensor> tensors_;
  std::vector<tw_gpu_tensor> arguments_;
  Tensor staging_;
  /// The set whose inputs the device holds, and their bytes.
  std::optional<std::pair<DataSet, std::vector<int64_t>>> resident_;
  std::list<Loaded> loaded_;  ///< The latest first.
};

}  // namespace

std::unique_ptr<Runner> make_gpu_runner(const SharedTensors& shared, Device device) {
  return std::make_unique<GpuRunner>(shared, device);
}

}  // namespace tw
