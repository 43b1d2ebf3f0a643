// What the rest of a model does to the caches between two runs of one kernel.
//
// Its weights have been pushed as far out as the model's other weights push them, its inputs have
// just been written, each part by another thread, and its scratch memory has just been used.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/loaded_plan.h"
#include "runtime/team.h"
#include "tune/worker/shared_tensors.h"

namespace tw {

class Surroundings {
 public:
  /// `tensors` are the kernel's, and must outlive this. None is an `inout`. `other_bytes` are those
  /// that the rest of the model reads.
  Surroundings(std::span<const TensorSlot> slots, std::vector<TensorView> tensors,
               int64_t other_bytes, int threads);

  /// Puts a step before the plan's only one, which runs the same code on copies of all that it is
  /// given. That warms the scratch memory, and leaves the weights cold.
  Plan with_earlier_layer(Plan plan) const;

  /// The seconds of the second step of such a plan.
  double time(const LoadedPlan& plan, LoadedPlan::Call call) const;

 private:
  std::vector<TensorSlot> slots_;
  std::vector<TensorView> tensors_;
  std::vector<Tensor> copies_;  ///< For each slot. That of an output is empty.
  Tensor others_;
  Team team_;
};

}  // namespace tw
