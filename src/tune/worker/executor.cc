#include "tune/worker/executor.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "tune/timing.h"

namespace tw {

double time_request(const WorkerRequest& request, const LoadedPlan& plan, PlanCall call,
                    bool is_warm, const Restore& restore) {
  // A shorter first run says little: it pays for page faults and for waking the threads.
  constexpr double kTellingFirstRun = 2e-3;
  // A run this long has warmed the caches for itself.
  constexpr double kSelfWarmingRun = 20e-3;

  const double share = 1 / static_cast<double>(request.sizes.size());
  const auto mean_over_sizes = [&](FunctionRef<double()> measure) {
    double mean = 1;
    for (const std::vector<int64_t>& sizes : request.sizes) {
      call.sizes = sizes;
      mean *= std::pow(measure(), share);
    }
    return mean;
  };
  const auto run = [&] { plan.run(call); };
  const auto once = [&](bool is_first) {
    const double seconds = time_call(call.device, run);
    if (restore) restore(is_first);
    return seconds;
  };
  const double first = mean_over_sizes([&] { return once(true); });
  if (first > std::max(request.plan.hopeless, kTellingFirstRun)) return first;
  if (first > kSelfWarmingRun && is_warm) return first;
  const double effort = request.plan.seconds * share;
  return mean_over_sizes([&] {
    if (!restore) return time_calls(call.device, run, effort, 1).median_seconds;
    std::vector<double> samples;
    for (const double deadline = now() + effort; samples.empty() || now() < deadline;)
      samples.push_back(once(false));
    return median(samples);
  });
}

}  // namespace tw
