// The schedule that each part of a routine gets, from what is stored or else by default.
#pragma once

#include <optional>
#include <vector>

#include "plan/routine_parts.h"
#include "rules/fallback.h"
#include "rules/shared_packing.h"

namespace tw {

/// For each part: the record in `tuned`, else the stored one, if there is either. Under
/// `approximate`, one of the standard level is the last choice.
std::vector<std::optional<Record>> find_records(const Parts& parts, const Database& database,
                                                const TunedVariants& tuned);

/// Identifies the part's default schedule, which changes from one release to the next.
std::string default_hash(const Parts& parts, const Part& part);
/// Whether the record counts only while the default is the one that it was raced against. So it is
/// with a narrow win that is not from afar, and with any win over the default of another level.
bool depends_on_default(const Record& record);
/// Whether a compile takes it. One that is outdated is still raced by a search.
bool is_current(const Parts& parts, const Part& part, const Record& record);

// Each of these tells `warn` of a record that no longer applies.

/// The schedule for the whole range, which decides how constants are packed. `accept` has taken it.
Schedule schedule_general(const Parts& parts, const std::optional<Record>& record,
                          const Database::Warn& warn, Fallbacks& fallbacks,
                          Acceptance accept = std::function(require_lowers));

/// Nothing if the kernel has no meaning in the part, or no schedule there packs in that way.
std::optional<Schedule> schedule_part(const Parts& parts, const Part& part,
                                      const std::optional<Record>& record,
                                      const SharedPacking& packing, const Database::Warn& warn,
                                      Fallbacks& fallbacks);

std::vector<ScheduledVariant> schedule_parts(const Parts& parts,
                                             const std::vector<std::optional<Record>>& records,
                                             const Schedule& general, const Database::Warn& warn,
                                             Fallbacks& fallbacks);

/// The message for sizes that are left to the code for the whole range.
std::string lost_variant(const Func& general, const SizeBox& box, std::string_view cause);

}  // namespace tw
