// Stages that read what earlier iterations of their loops have written.
#pragma once

#include <optional>

#include "analysis/outline.h"

namespace tw {

/// Whether the stage's values of `axes`, taken as one number, grow from each iteration of their
/// loops to the next, and those loops run one iteration after another.
bool runs_in_order(const Site* stage, const std::vector<size_t>& axes);

/// Whether `reader` comes no later than the stage that writes `buffer`, and inside a loop of it.
bool reads_ahead(const Outline& outline, const Site* reader, const Buffer& buffer);

struct Scan {
  const Site* writer;
  size_t axis;        ///< Of the writer.
  const Site* steps;  ///< The innermost loop of that axis.
};

/// For such a read, the scan whose earlier steps have written all that it takes, if there is one.
std::optional<Scan> scan_behind(const Outline& outline, const Site* reader, const Buffer& buffer);

/// Each scan of the function, once.
std::vector<Scan> scans_of(const Outline& outline);

}  // namespace tw
