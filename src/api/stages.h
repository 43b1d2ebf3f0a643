// A kernel as text, at each stage of its compilation.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "plan/blueprint.h"
#include "plan/routine.h"

namespace tw {

/// Throws an `Error` that lists the stages if there is none of that name. So do the others.
void check_stage(std::string_view stage);
/// Whether its text depends on a schedule.
bool is_scheduled(std::string_view stage);

/// A node's name may hold anything, and must not end the comment that it stands in.
std::string on_one_line(std::string label);
/// What begins a comment in the text of that stage.
std::string_view comment_in(std::string_view name, const Target& target);

/// The text of a stage that is of a whole model, and else nothing.
std::optional<std::string> graph_text(std::string_view stage, const Blueprint& blueprint);

using Schedules = FunctionRef<std::vector<ScheduledVariant>()>;

/// The text for `schedules`, which are of `spec`. The source for another kind of device is that of
/// the schedules which it would get, unless these were made `by_hand`.
std::string stage_text(std::string_view name, const KernelSpec& spec, const Database& database,
                       Schedules schedules, bool by_hand);

}  // namespace tw
