// The built-in search space.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rules/shared_packing.h"
#include "schedule/schedule.h"

namespace tw {

enum class OnRefusal : uint8_t {
  fail,  ///< A search would rather try another point.
  /// A default must always be had, so on a processor the stage gets plain loops. Half a launch is
  /// of no use, so on a GPU this is `fail`.
  carry_on,
};

/// How much the rules attempt. Each level asks less of the analyses and the device than the last.
enum class Ambition : uint8_t { full, no_intrinsics, plain, none };

/// Schedules plain loop nests, leaving each choice to a sampling step whose weights come from the
/// hardware model. With `panels`, constants are packed in those, and tiles are chosen to suit them.
/// Returns the refusals after which it carried on.
std::vector<std::string> apply_rules(Schedule& schedule, OnRefusal on_refusal,
                                     const std::optional<Panels>& panels = std::nullopt,
                                     Ambition ambition = Ambition::full);

}  // namespace tw
