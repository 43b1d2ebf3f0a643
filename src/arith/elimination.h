#pragma once

#include <vector>

#include "arith/linear.h"

namespace tw {

/// Whether no integers make all the forms at least 0, taking each atom as an unknown. It uses
/// Fourier-Motzkin elimination, and says no where that would take long or overflow.
bool is_infeasible(const std::vector<Linear>& constraints);

/// While one lives, the eliminations of its thread share a limited amount of work, and past that
/// show nothing. It counts steps and not time, so the outcome is the same on every machine.
class ProofBudget {
 public:
  ProofBudget();
  ProofBudget(const ProofBudget&) = delete;
  ProofBudget& operator=(const ProofBudget&) = delete;
  ~ProofBudget();

  static bool is_spent();

 private:
  int64_t outer_;
};

}  // namespace tw
