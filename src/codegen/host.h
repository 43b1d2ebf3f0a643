#pragma once

#include "target/target.h"

namespace tw {

/// This machine. With no number of threads, it takes all that the process may use.
Target host_target(int threads = 0);

}  // namespace tw
