// Boosted trees that learn a candidate's time from the measurements of one search.
#pragma once

#include <memory>
#include <vector>

namespace tw {

using FeatureRows = std::vector<std::vector<float>>;

class CostModel {
 public:
  /// Rows may differ in length; what is missing counts as unknown. Fast candidates weigh most, as
  /// it is their order that matters.
  CostModel(const FeatureRows& rows, const std::vector<double>& seconds);

  /// Seconds for each row.
  std::vector<double> predict(const FeatureRows& rows) const;

 private:
  size_t width_ = 0;
  double fastest_ = 0;
  std::unique_ptr<void, int (*)(void*)> booster_;
};

}  // namespace tw
