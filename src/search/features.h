// What the learned model is told about a candidate.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "rules/space.h"

namespace tw {

/// Describes the points of one search. A row has the hardware model's opinion, totals over all
/// stages, the loops and working sets of the heaviest stage, and a column for each decision, which
/// is NaN where a point does not take it. Later rows may be longer than earlier ones.
class FeatureTable {
 public:
  std::vector<float> row(const SpacePoint& point);

 private:
  std::map<std::pair<std::string, size_t>, size_t> columns_;
};

/// What decides the time of a scheduled function on a GPU, as a fixed number of magnitudes: totals
/// over its launches, and then the shape, memory and occupancy of the one with the most work.
std::vector<double> gpu_magnitudes(const Func& func, const Target& target);

}  // namespace tw
