// Timing a whole model, and each of its kernels where it stands.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "plan/blueprint.h"
#include "plan/loaded_plan.h"
#include "runtime/device.h"

namespace tw {

/// An input whose values do not matter. Integers are 0, which is an index into any table.
Tensor trial_input(DType dtype, Shape shape);

/// The sizes that stand alone as extents of the samples.
SizeValues sizes_shown(const std::vector<Param>& params,
                       const std::map<std::string, TensorView>& samples);

/// The seconds that one call spends in each of the blueprint's kernels.
std::vector<double> kernel_seconds(const Blueprint& blueprint, const LoadedPlan& plan,
                                   LoadedPlan::Call call);

/// The tensors of a call that is made only to be timed.
class TrialRun {
 public:
  /// `samples` are real inputs in host memory, by name, and give the sizes that they can. Other
  /// sizes are near the middle of their ranges, and other inputs hold small numbers.
  TrialRun(const Blueprint& blueprint, const std::map<std::string, TensorView>& samples,
           Device device);

  LoadedPlan::Call call() const { return {inputs_, outputs_, sizes_, device_}; }

 private:
  Device device_;
  std::vector<int64_t> sizes_;
  std::deque<Tensor> tensors_;
  std::vector<TensorView> inputs_;
  std::vector<TensorView> outputs_;
};

}  // namespace tw
