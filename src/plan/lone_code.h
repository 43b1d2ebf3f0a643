// One kernel's object code as a plan of one step, so that it is tried just as it would be called.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "support/lists.h"

namespace tw {

/// Of parameters of any kind.
template <class Params>
std::vector<ParamRole> roles_of(const Params& params) {
  return mapped(params, [](const auto& param) { return param.role; });
}

/// `tensors` and `roles` begin with an entry for each of the kernel's own parameters. Of `tensors`,
/// the plan looks only at the constants, which are in host memory and must outlive it. A call gives
/// a tensor for each parameter as its inputs; of those, the constants are not looked at.
Plan plan_of_code(const ObjectCode& code, const Target& target, std::span<const ParamRole> roles,
                  std::span<const TensorView> tensors, size_t open_sizes);

/// On a processor, only the address of a tensor counts.
std::vector<TensorView> views_at(std::span<void* const> addresses);

/// Loads the code, packs its constants and calls it once, on this machine's processor. Throws as a
/// `LoadedPlan` does.
void run_code(const ObjectCode& code, int threads, std::span<const ParamRole> roles,
              std::span<void* const> addresses, std::span<const int64_t> sizes = {});

}  // namespace tw
