// A part of an output, as NumPy's basic indexing names one.
#pragma once

#include <cstdint>
#include <optional>

namespace tw {

/// What is taken of one axis. A negative position counts from the end.
struct Slice {
  enum class Kind : std::uint8_t {
    range,     ///< `start:stop:step`, cut to the axis. The step is positive.
    index,     ///< The one position `start`. The axis is dropped.
    ellipsis,  ///< All of as many axes as the other slices leave.
  };

  std::optional<std::int64_t> start;
  std::optional<std::int64_t> stop;
  std::int64_t step = 1;
  Kind kind = Kind::range;
};

}  // namespace tw
