#include "tune/timing.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "runtime/device.h"
#include "support/error.h"

namespace tw {
namespace {

/// Hundreds of times what reading the clock costs.
constexpr double kShortestSample = 20e-6;
/// A device idles for several microseconds before the first launch of a batch reaches it.
constexpr double kShortestDeviceSample = 400e-6;
/// A call that launches nothing takes no time on a device, however often it is repeated.
constexpr int64_t kMostRepeats = int64_t{1} << 16;
constexpr double kClockTick = 1e-9;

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

double time_call(Device device, FunctionRef<void()> call) {
  if (!is_host(device)) return std::max(seconds_on(device, call), kClockTick);
  const double start = now();
  call();
  return std::max(now() - start, kClockTick);
}

Timing time_calls(Device device, FunctionRef<void()> call, double seconds, int min_samples) {
  const double shortest = is_host(device) ? kShortestSample : kShortestDeviceSample;
  const double deadline = now() + seconds;
  std::vector<double> samples;
  Timing timing;
  for (int64_t batch = 1;
       samples.empty() || std::cmp_less(samples.size(), min_samples) || now() < deadline;) {
    const double elapsed = time_call(device, [&] {
      for (int64_t i = 0; i < batch; ++i) call();
    });
    timing.calls += batch;
    if (elapsed < shortest && batch < kMostRepeats) {
      batch *= 2;
    } else {
      samples.push_back(elapsed / static_cast<double>(batch));
    }
  }
  timing.best_seconds = std::ranges::min(samples);
  timing.median_seconds = median(std::move(samples));
  return timing;
}

}  // namespace tw
