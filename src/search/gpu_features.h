#pragma once

#include <vector>

#include "ir/func.h"
#include "target/target.h"

namespace tw {

/// What decides the time of a scheduled function on a GPU, as a fixed number of magnitudes: totals
/// over its launches, and then the shape, memory and occupancy of the one with the most work.
std::vector<double> gpu_magnitudes(const Func& func, const Target& target);

}  // namespace tw
