// Choosing among whole schedules by their prices.
#pragma once

#include <optional>

#include "rules/space.h"
#include "support/function_ref.h"

namespace tw {

/// The point of a space under some pins, or nothing if its rules fail there.
using PointMaker = FunctionRef<std::optional<SpacePoint>(const Pins&)>;

/// Tries the other values of each priced decision that `pins` leaves open, one decision after
/// another, and keeps those that clearly lower the price.
SpacePoint cheapest_point(SpacePoint first, const Pins& pins, PointMaker make);

/// Whether the schedule runs so many more points than `plain` has that plain loops might be
/// cheaper.
bool repeats_much_work(const Schedule& schedule, const Schedule& plain);
/// Whether `rival` has a price so much lower that the count cannot be wrong about it.
bool is_far_cheaper(const Schedule& rival, const Schedule& schedule);

}  // namespace tw
