// A model under the checking interpreter.
#pragma once

#include <span>
#include <vector>

#include "plan/blueprint.h"

namespace tw {

/// Interprets a function's plain loops on tensors of which only the addresses are given.
void interpret_at(const Func& func, std::span<void* const> addresses,
                  std::span<const int64_t> sizes);

/// `parameters` has the address of each of the plan's, and `sizes` the value of each of its sizes.
void interpret_model(const Blueprint& blueprint, std::span<void* const> parameters,
                     std::span<const int64_t> sizes);

}  // namespace tw
