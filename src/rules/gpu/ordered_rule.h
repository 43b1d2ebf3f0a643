// The rules for scatters, scans, sorts and ragged rows. One thread makes all the writes to an
// element, in order and with no atomic operation, so every call gives the same bits.
#pragma once

#include "rules/script.h"

namespace tw::gpu {

/// Gives a launch to each such stage, and leaves the others as they are.
void launch_ordered_stages(Script& script);

}  // namespace tw::gpu
