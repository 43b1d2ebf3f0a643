#pragma once

#include <cstdint>
#include <vector>

#include "ir/func.h"

namespace tw {

/// One point of a range, at which code for open sizes is checked or timed.
struct Probe {
  Func plain;                  ///< The kernel with all its sizes fixed at that point.
  std::vector<int64_t> sizes;  ///< What the code takes for its open ones.
  bool timed = false;
};

}  // namespace tw
