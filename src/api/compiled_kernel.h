// The `Kernel` of kernel text.
#pragma once

#include <optional>

#include "api/build.h"
#include "tilewright/kernel.h"

namespace tw {

/// `choice` is for `job.known_sizes()`. Other sizes get their stored or default schedules.
Kernel make_kernel(Job job, const ScheduleChoice& choice = {}, std::optional<Tuning> tuning = {});

}  // namespace tw
