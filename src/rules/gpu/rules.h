// The built-in search space of a GPU.
#pragma once

#include "rules/rules.h"

namespace tw {

/// As `apply_rules`. Each nest that it leaves is one launch.
void apply_gpu_rules(Schedule& schedule, Ambition ambition);

}  // namespace tw
