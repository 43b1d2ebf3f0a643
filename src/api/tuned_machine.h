// A target that is only a name stands for the machine that the database has schedules from.
#pragma once

#include "api/compilation.h"

namespace tw {

/// Records are keyed by a machine's real caches and threads, and a name such as "cpu:znver4" tells
/// neither. So this gives `settings` those of the machine of that name for which most of the
/// compilation's schedules are stored. It is for a compile with no search, which times nothing
/// here.
Settings for_tuned_machine(const Compilation& compilation, const Settings& settings);

}  // namespace tw
