// Where the tensors between a plan's steps lie: in its arena, or in slots.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/plan.h"
#include "support/arena.h"

namespace tw {

/// Until `settle`, the `place` of an operand in the arena or in a slot numbers a *tenancy*: one
/// tensor's stay there.
class ScratchPlaces {
 public:
  /// `bytes` is the most that the tensor can take.
  PlanOperand add(PlanOperand::Kind kind, int64_t bytes);
  /// Keeps the tenancy, if the operand has one, until the present.
  void use(const PlanOperand& operand);
  /// Passes on to the next step.
  void tick() { ++now_; }
  size_t now() const { return now_; }
  /// A loop that began at `start` ends now. What it reads from before lasts through all its trips.
  void close_loop(size_t start);

  /// Gives the plan its arena and its slots, and its steps and actions their true places.
  void settle(Plan& plan) const;

 private:
  struct Stay {
    PlanOperand::Kind kind;
    Tenancy tenancy;
  };

  std::vector<int64_t> choose_slots(int32_t& count) const;

  std::vector<Stay> stays_;  // By their starts.
  size_t now_ = 0;
};

}  // namespace tw
