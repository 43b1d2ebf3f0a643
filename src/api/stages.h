// A kernel as text, at each stage of its compilation.
#pragma once

#include <string>
#include <string_view>

#include "api/build.h"

namespace tw {

/// Throws an `Error` that lists the stages if there is none of that name. So do the others.
void check_stage(std::string_view stage);

/// What begins a comment in the text of that stage.
std::string_view comment_in(std::string_view name, const Target& target);

using Schedules = FunctionRef<std::vector<ScheduledVariant>()>;

/// The text for `schedules`, which are of `spec`. The source for another kind of device is that of
/// the schedules which it would get, unless these were made `by_hand`.
std::string stage_text(std::string_view name, const KernelSpec& spec, const Database& database,
                       Schedules schedules, bool by_hand = false);

/// The text for what `choice` would compile. Only "fused" and "ir" can do without some sizes.
std::string stage_text(std::string_view stage, const Job& job, const ScheduleChoice& choice = {});

}  // namespace tw
