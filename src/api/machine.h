// What a user's `target` and `threads` stand for.
#pragma once

#include <string>

#include "target/target.h"

namespace tw {

constexpr int kMaxThreads = 1024;

struct Machine {
  Target target;
  bool interpreted = false;  ///< The checking interpreter runs the code that `target` would get.
};

/// Throws an `Error` for a name that is unknown or not supported, or an absurd number of threads.
Machine find_machine(const std::string& name, int threads);

}  // namespace tw
