// A plan, loaded into this process.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "plan/plan_call.h"
#include "runtime/device.h"
#include "runtime/safe_points.h"

namespace tw {

using StateHandle = std::unique_ptr<tilewright_state, void (*)(tilewright_state*)>;

/// Lets plans that have the same constants keep one copy of each on a GPU. Safe from many threads.
class DeviceConstants {
 public:
  /// Copies `value` the first time. The device's memory is valid while this lives.
  void* on(Device device, const Tensor& value);

 private:
  struct Copy {
    Tensor original;  ///< Keeps its address from being another's.
    DeviceTensor copy;
  };

  ForkSafeMutex mutex_;
  std::map<std::pair<int, const std::byte*>, Copy> copies_;
};

/// Safe from many threads. Its code and memory are freed with it.
class LoadedPlan {
 public:
  /// For this machine's processor it links the code, packs the constants on all threads, and lets
  /// go of each that only packing reads. A plan for a GPU touches no device until it runs on one.
  /// One for another processor can only be exported.
  explicit LoadedPlan(Plan plan, std::shared_ptr<DeviceConstants> shared = nullptr);
  LoadedPlan(const LoadedPlan&) = delete;
  LoadedPlan& operator=(const LoadedPlan&) = delete;
  ~LoadedPlan();

  /// The plan as it was given, but that a constant which was let go is an empty `Tensor`.
  const Plan& plan() const;

  /// The caller has checked the tensors against the sizes, as a `Signature` does. On the CPU, calls
  /// allocate only if they need more memory than those before. Throws an `Error` if a size is
  /// outside its range, a limit or a check fails, memory runs out or the device fails.
  void run(const PlanCall& call) const;

  /// An empty one, which must not outlive this. Throws an `Error` if the plan keeps none.
  StateHandle new_state() const;

  /// The packed constants of all steps as one block, or nothing if they are not in host memory.
  std::optional<std::span<const std::byte>> packed() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tw
