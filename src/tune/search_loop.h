// Finds a fast schedule for one task by measuring candidates.
#pragma once

#include <functional>

#include "store/records.h"
#include "tune/options.h"
#include "tune/task.h"

namespace tw {

/// Given the result so far if its schedule has changed, at most every 10 s.
using Checkpoint = std::function<void(const Record&)>;

/// The result is never slower than the default schedule, unless it comes from a user's space. It is
/// `checked`, and may be kept, only if the search got as far as comparing the default and the
/// stored schedule. If it was cancelled before anything was measured, its times are 0.
///
/// Throws an `Error` if the worker cannot be started or the tensors do not fit the kernel, and
/// `NotTunable` if no inputs can be generated that the kernel accepts.
Record search_task(const Task& task, const TuneOptions& options, const Checkpoint& checkpoint = {});

}  // namespace tw
