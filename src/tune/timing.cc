#include "tune/timing.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "support/error.h"

namespace tw {
namespace {

/// Hundreds of times what reading the clock costs.
constexpr double kShortestSample = 20e-6;

}  // namespace

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double median(std::vector<double> values) {
  TW_CHECK(!values.empty());
  const auto middle = values.begin() + static_cast<ptrdiff_t>(values.size() - 1) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

Timing time_calls(FunctionRef<void()> call, double seconds, int min_samples) {
  const double deadline = now() + seconds;
  std::vector<double> samples;
  Timing timing;
  for (int64_t batch = 1;
       samples.empty() || std::cmp_less(samples.size(), min_samples) || now() < deadline;) {
    const double start = now();
    for (int64_t i = 0; i < batch; ++i) call();
    const double elapsed = now() - start;
    timing.calls += batch;
    if (elapsed < kShortestSample) {
      batch *= 2;
    } else {
      samples.push_back(elapsed / static_cast<double>(batch));
    }
  }
  timing.best_seconds = *std::min_element(samples.begin(), samples.end());
  timing.median_seconds = median(std::move(samples));
  return timing;
}

}  // namespace tw
