// A plan under the checking interpreter.
#pragma once

#include <span>

#include "plan/blueprint.h"
#include "plan/loaded_plan.h"

namespace tw {

/// Interprets a function's plain loops on tensors of which only the addresses are given.
void interpret_at(const Func& func, std::span<void* const> addresses,
                  std::span<const int64_t> sizes);

/// Does what `LoadedPlan::run` would. `kernels` has a function for each of the blueprint's, as
/// `place_buffers` gives it.
void interpret_plan(const Blueprint& blueprint, std::span<const Func> kernels,
                    const PlanCall& call);

}  // namespace tw
