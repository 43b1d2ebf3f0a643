#include <algorithm>
#include <list>

#include "codegen/device_executable.h"
#include "support/lists.h"
#include "tune/runner.h"
#include "tune/timing.h"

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
      upload(order.set);
      DeviceExecutable& executable = load(order.code).executable;
      executable.prepare(arguments_);
      executable.run(arguments_);
      download(order.set);
    });
  }

  double time(const WorkOrder& order) override {
    double seconds = 0;
    watching_the_device([&] {
      if (resident_ != DataSet::ordinary) upload(DataSet::ordinary);
      Loaded& loaded = load(order.code);
      const auto call = [&] { loaded.executable.run(arguments_); };
      loaded.executable.prepare(arguments_);
      // A driver may finish compiling at the first launch.
      if (!std::exchange(loaded.launched, true)) seconds_on(device_, call);
      seconds = seconds_on(device_, call);
      if (seconds > std::clamp(order.plan.hopeless, kTellingFirstRun, kSelfWarmingRun)) return;
      seconds = time_calls(device_, call, order.plan.seconds, 1).median_seconds;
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
  void upload(DataSet set) {
    resident_.reset();
    for (size_t i = 0; const TensorSlot& slot : shared_.slots()) {
      std::copy_n(static_cast<const std::byte*>(shared_.addresses(set)[i]), slot.bytes,
                  staging_.data());
      std::fill_n(staging_.data() + slot.bytes, kMarginBytes, kMargin);
      check_gpu(tw_gpu_copy(queue_, TW_TO_DEVICE, arguments_[i++].data, staging_.data(),
                            slot.bytes + kMarginBytes));
    }
    resident_ = set;
  }

  void download(DataSet set) {
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const auto [bytes, role] = shared_.slots()[i];
      if (role != ParamRole::output) continue;
      check_gpu(tw_gpu_copy(queue_, TW_TO_HOST, staging_.data(), arguments_[i].data,
                            bytes + kMarginBytes));
      const std::span margin(staging_.data() + bytes, kMarginBytes);
      if (any_of(margin, [](std::byte byte) { return byte != kMargin; })) {
        throw Crash("it wrote past the end of an output");
      }
      std::copy_n(staging_.data(), bytes, static_cast<std::byte*>(shared_.addresses(set)[i]));
    }
  }

  const SharedTensors& shared_;
  Device device_;
  tw_queue queue_;
  std::vector<DeviceTensor> tensors_;
  std::vector<tw_gpu_tensor> arguments_;
  Tensor staging_;
  std::optional<DataSet> resident_;  ///< The set whose inputs the device holds.
  std::list<Loaded> loaded_;         ///< The latest first.
};

}  // namespace

std::unique_ptr<Runner> make_gpu_runner(const SharedTensors& shared, Device device) {
  return std::make_unique<GpuRunner>(shared, device);
}

}  // namespace tw
