// A kernel as text, at each stage of its compilation.
#pragma once

#include <string>
#include <string_view>

#include "api/job.h"

namespace tw {

/// Throws an `Error` that lists the stages if there is none of that name. So do the others.
void check_stage(std::string_view stage);

/// The text for `schedule`, which is one of `job.plain(sizes)`.
std::string stage_text(std::string_view stage, const Job& job, const Schedule& schedule,
                       const SizeValues& sizes);

/// The text for what would be compiled with no search. Only "ir" can do without some sizes.
std::string stage_text(std::string_view stage, const Job& job);

}  // namespace tw
