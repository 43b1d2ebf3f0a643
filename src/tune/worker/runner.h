// How the worker runs candidates: on the processor or on a GPU.
#pragma once

#include <cmath>
#include <memory>

#include "tune/worker/protocol.h"

namespace tw {

/// A shorter first run says little: it pays for page faults and for waking the threads.
constexpr double kTellingFirstRun = 2e-3;
/// A run this long has warmed the caches for itself.
constexpr double kSelfWarmingRun = 20e-3;

/// A fault after which the worker should not go on.
class Crash : public Error {
 public:
  using Error::Error;
};

class Runner {
 public:
  Runner() = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  /// Leaves the outputs in the shared tensors of the order's set.
  virtual void run_guarded(const WorkOrder& order) = 0;
  /// The seconds of one call, as a geometric mean over the order's sizes.
  virtual double time(const WorkOrder& order) = 0;
};

/// The geometric mean of what `seconds_at` gives for each of the order's sizes.
template <class Time>
double mean_over_sizes(const WorkOrder& order, const Time& seconds_at) {
  double mean = 1;
  for (const std::vector<int64_t>& sizes : order.sizes) {
    mean *= std::pow(seconds_at(sizes), 1 / static_cast<double>(order.sizes.size()));
  }
  return mean;
}

// `shared` must outlive the runner.
std::unique_ptr<Runner> make_cpu_runner(const SharedTensors& shared, int threads);
std::unique_ptr<Runner> make_gpu_runner(const SharedTensors& shared, Device device);

}  // namespace tw
