#pragma once

#include "rules/fallback.h"
#include "support/error.h"

namespace tw {

/// A fallback fails the test.
inline Schedule default_schedule(const Schedule& plain) {
  return default_schedule(plain, [](const std::string& message) { internal_error("{}", message); });
}

}  // namespace tw
