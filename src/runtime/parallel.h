#pragma once

#include <cstddef>
#include <functional>

#include "support/function_ref.h"

namespace tw {

/// Called often during any long piece of work. It abandons the work by throwing.
using Poll = std::function<void()>;

/// Calls `work` with each number below `count`, on all cores, while this thread polls. What the
/// earliest of the calls throws is thrown here, once all have ended. With nothing to poll, one call
/// runs on this thread, and so do all if it is itself doing such work. If `poll` throws, or the
/// compile is interrupted, only the calls that are under way are finished.
void in_parallel(size_t count, FunctionRef<void(size_t)> work, const Poll& poll = {});

}  // namespace tw
