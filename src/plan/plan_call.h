// One call of a plan, and the form in which the runtime's core takes it.
#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <span>

#include "plan/plan.h"
#include "runtime/core/plan.h"
#include "runtime/device.h"
#include "support/function_ref.h"
#include "support/small_buffer.h"

struct tilewright_state;

namespace tw {

struct PlanCall {
  std::span<const TensorView> inputs;
  std::span<const TensorView> outputs;
  std::span<const int64_t> sizes;  ///< One for each of the plan's.
  Device device = {};              ///< Where a plan for a GPU runs.
  void* stream = nullptr;
  /// If it is not empty, the seconds that each step took are added to it.
  std::span<double> step_seconds = {};
  tilewright_state* state = nullptr;  ///< One of this plan's, if it keeps any.
  /// The call is only timed. Its sizes need not follow from the state, which it spoils.
  bool is_trial = false;
  std::optional<uint64_t> seed = {};
  /// For the outputs whose shapes depend on data. Without it, they must be in `outputs`.
  const OutputAllocator* allocate = nullptr;
  /// If it is not empty, it gets the last value of each of the plan's found sizes.
  std::span<int64_t> found = {};
};

class NativeCall {
 public:
  /// Throws an `Error` if the sizes do not meet the plan's limits and requirements.
  NativeCall(const Plan& plan, const tw_plan& described, const PlanCall& call);
  NativeCall(const NativeCall&) = delete;
  NativeCall& operator=(const NativeCall&) = delete;
  ~NativeCall() = default;

  const tw_plan_call& get() const { return native_; }
  /// Gives the status for the core of what may throw, which must not unwind through that.
  int32_t guarded(FunctionRef<void()> work) noexcept;
  /// Takes what the core returned. Throws what was caught, or an `Error` if it has failed.
  void finish(int32_t status);

 private:
  tw_gpu_tensor place(int32_t parameter) const;

  const Plan& plan_;
  const tw_plan& described_;
  const PlanCall& call_;
  SmallBuffer<int64_t, 256> values_;
  SmallBuffer<tw_gpu_tensor, 128> tensors_;
  tw_plan_call native_;
  std::exception_ptr caught_;
};

}  // namespace tw
