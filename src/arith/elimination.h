#pragma once

#include <vector>

#include "arith/linear.h"

namespace tw {

/// Whether no integers make all the forms at least 0, taking each atom as an unknown. It uses
/// Fourier-Motzkin elimination, and says no where that would take long or overflow.
bool is_infeasible(const std::vector<Linear>& constraints);

}  // namespace tw
