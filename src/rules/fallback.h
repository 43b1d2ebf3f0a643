// Falling back to a plainer schedule. A valid program always compiles, and never silently so.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "rules/shared_packing.h"
#include "rules/space.h"
#include "support/function_ref.h"

namespace tw {

/// A message for each thing that the compiler had to give up.
using Fallbacks = std::vector<std::string>;
using FallbackWarner = std::function<void(const std::string&)>;

/// Passes each to `warn`. With `TILEWRIGHT_VERIFY=1`, as in tests, throws an `InternalError`.
void report_fallbacks(const Fallbacks& fallbacks, const FallbackWarner& warn = {});

/// Runs `work`, and returns the message of the `Error` or `InternalError` that it throws, if any.
std::optional<std::string> failure_of(FunctionRef<void()> work);

/// Throws if a schedule is of no use, as when it does not compile.
using Acceptance = FunctionRef<void(const Schedule&)>;

void require_lowers(const Schedule& schedule);

/// The rules' first choice or, if `accept` throws for that, the least plain one that it takes. If
/// it takes none, throws what it threw first.
SpacePoint default_point(const Schedule& plain, Fallbacks& fallbacks,
                         Acceptance accept = std::function(require_lowers),
                         const std::optional<Panels>& panels = std::nullopt, const Pins& pins = {});

/// Its schedule, with the fallbacks reported.
Schedule default_schedule(const Schedule& plain, const FallbackWarner& warn);

/// Those of the packing's decisions that the rules meet in `plain`, and that can change a packing.
Pins packing_pins(const Schedule& plain, const SharedPacking& packing);

/// The default among those that pack constants so, unchecked. Nothing if the rules find none.
std::optional<Schedule> default_schedule(const Schedule& plain, const SharedPacking& packing,
                                         Fallbacks& fallbacks);

}  // namespace tw
