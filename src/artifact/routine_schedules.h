// The schedule that each part of a routine gets, from what is stored or else by default.
#pragma once

#include <optional>
#include <vector>

#include "artifact/routine_parts.h"
#include "search/shared_packing.h"

namespace tw {

/// For each part: the record in `tuning`, else the stored one, if there is either.
std::vector<std::optional<Record>> find_records(const Parts& parts, const Database& database,
                                                const RoutineTuning& tuning);

/// The schedule for the whole range, which decides how constants are packed. A record that no
/// longer applies is reported to `database`.
Schedule schedule_general(const Parts& parts, const std::optional<Record>& record,
                          const Database& database);

/// Nothing if the kernel has no meaning in the part, or no schedule there packs in that way.
std::optional<Schedule> schedule_part(const Parts& parts, const Part& part,
                                      const std::optional<Record>& record,
                                      const SharedPacking& packing);

std::vector<ScheduledVariant> schedule_parts(const Parts& parts,
                                             const std::vector<std::optional<Record>>& records,
                                             const Database& database);

}  // namespace tw
