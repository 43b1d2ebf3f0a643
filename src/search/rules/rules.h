// The built-in search space.
#pragma once

#include "schedule/schedule.h"

namespace tw {

enum class OnRefusal : uint8_t {
  fail,      ///< A search would rather try another instance.
  carry_on,  ///< A default must always be had; every step so far was legal, so what it leaves is
             ///< too.
};

/// Schedules plain loop nests, leaving each choice to a sampling step whose weights come from the
/// hardware model.
void apply_rules(Schedule& schedule, OnRefusal on_refusal);

}  // namespace tw
