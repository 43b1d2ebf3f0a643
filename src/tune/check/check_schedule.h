#pragma once

#include <optional>

#include "tune/fault.h"
#include "tune/tune.h"

namespace tw {

/// Puts one schedule of `plain` through all the checks that the winner of a search must pass, on
/// this machine. Throws as `tune` does.
std::optional<Fault> check_schedule(const Schedule& plain, const Schedule& schedule,
                                    const TuneOptions& options);

}  // namespace tw
