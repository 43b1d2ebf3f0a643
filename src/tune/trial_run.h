// Timing a whole model, and each of its kernels where it stands.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "plan/blueprint.h"
#include "plan/loaded_plan.h"
#include "runtime/device.h"
#include "support/function_ref.h"

namespace tw {

/// An input whose values do not matter. Integers are 0, which is an index into any table.
Tensor trial_input(DType dtype, Shape shape);

using Seconds = std::vector<double>;

/// The seconds that one call spends in each step.
Seconds step_seconds(const LoadedPlan& plan, PlanCall call);
/// Their sum for each of the blueprint's kernels.
Seconds by_kernel(const Blueprint& blueprint, const Seconds& steps);

/// What a race of whole models measures: the time in each step, or one figure for the call.
enum class Timed : uint8_t { steps, calls };

/// A call that is made only to be timed.
class TrialRun {
 public:
  /// `samples` are real inputs in host memory, by name, and give the sizes that they can. Other
  /// sizes are near the middle of their ranges, and other inputs hold small numbers.
  TrialRun(const Blueprint& blueprint, const std::map<std::string, TensorView>& samples,
           Device device);

  const std::vector<int64_t>& sizes() const { return sizes_; }
  /// Races versions of the model until `is_over`, which is told the rounds so far. It gives the
  /// medians of each one's figures.
  std::vector<Seconds> time(const std::vector<Plan>& versions, Timed timed,
                            FunctionRef<bool(int)> is_over) const;

 private:
  Device device_;
  std::vector<int64_t> sizes_;
  std::deque<Tensor> tensors_;
  std::vector<TensorView> inputs_;
  std::vector<TensorView> outputs_;
};

}  // namespace tw
