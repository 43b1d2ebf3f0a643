// What the learned model is told about a candidate.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "rules/instance.h"

namespace tw {

/// Describes the instances of one search. A row has the hardware model's opinion, totals over all
/// stages, the loops and working sets of the heaviest stage, and a column for each decision, which
/// is NaN where an instance does not take it. Later rows may be longer than earlier ones.
class FeatureTable {
 public:
  std::vector<float> row(const Instance& instance);

 private:
  std::map<std::pair<std::string, size_t>, size_t> columns_;
};

}  // namespace tw
