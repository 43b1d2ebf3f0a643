// The built-in search space.
#pragma once

#include <optional>

#include "schedule/schedule.h"
#include "search/rules/panels.h"

namespace tw {

enum class OnRefusal : uint8_t {
  fail,      ///< A search would rather try another instance.
  carry_on,  ///< A default must always be had; every step so far was legal, so what it leaves is
             ///< too.
};

/// Schedules plain loop nests, leaving each choice to a sampling step whose weights come from the
/// hardware model. With `panels`, constants are packed in those, and tiles are chosen to suit them.
void apply_rules(Schedule& schedule, OnRefusal on_refusal,
                 const std::optional<Panels>& panels = std::nullopt);

}  // namespace tw
