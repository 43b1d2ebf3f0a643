// A kernel as text, at each stage of its compilation.
#pragma once

#include <string>
#include <string_view>

#include "api/build.h"

namespace tw {

/// Throws an `Error` that lists the stages if there is none of that name. So do the others.
void check_stage(std::string_view stage);

/// The text for `schedules`, which are of `job.plain(sizes)`.
std::string stage_text(std::string_view stage, const Job& job, const SizeValues& sizes,
                       FunctionRef<std::vector<ScheduledVariant>()> schedules);

/// The text for what `choice` would compile. Only "ir" can do without some sizes.
std::string stage_text(std::string_view stage, const Job& job, const ScheduleChoice& choice = {});

}  // namespace tw
