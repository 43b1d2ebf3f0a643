// What a step of a plan runs at the sizes of one call, and the memory that it needs for that.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/blueprint.h"
#include "plan/routine.h"
#include "support/function_ref.h"

namespace tw {

/// The value of each size of the step's kernel, given those of the plan's and then
/// of its found ones. A step that the call did not run gets the nearest that it could have.
SizeValues sizes_of_step(const Blueprint& blueprint, size_t step, std::span<const int64_t> sizes);

/// The position of the variant that a call at `sizes` runs.
size_t variant_at(std::span<const ScheduledVariant> variants, const SizeValues& sizes);

/// The values of the function's open sizes, in order.
std::vector<int64_t> open_sizes_of(const Func& func, const SizeValues& sizes);

/// The bytes of all the arenas and slots of a call, whose `sizes` are as above. `schedules` gives
/// those of each of the blueprint's kernels, which are lowered again.
int64_t scratch_bytes(const Blueprint& blueprint, std::span<const int64_t> sizes,
                      FunctionRef<std::vector<ScheduledVariant>(size_t)> schedules);

}  // namespace tw
