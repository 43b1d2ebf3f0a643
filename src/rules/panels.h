// How packed constants are laid out, so that several schedules can share one copy of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

namespace tw {

/// A copy of a tensor that is cut along `dimension` into panels of `width` elements.
struct Panel {
  size_t dimension = 0;
  int64_t width = 1;
};

/// By the name of the tensor that a reduction reads.
using Panels = std::map<std::string, Panel>;

}  // namespace tw
