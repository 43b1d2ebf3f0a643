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

/// `time_batch` gives the seconds of so many calls.
Timing time_batches(FunctionRef<double(int64_t)> time_batch, double shortest, double seconds,
                    int min_samples) {
  const double deadline = now() + seconds;
  std::vector<double> samples;
  Timing timing;
  for (int64_t batch = 1;
       samples.empty() || std::cmp_less(samples.size(), min_samples) || now() < deadline;) {
    const double elapsed = time_batch(batch);
    timing.calls += batch;
    if (elapsed < shortest && batch < kMostRepeats) {
      batch *= 2;
    } else {
      samples.push_back(std::max(elapsed, kClockTick) / static_cast<double>(batch));
    }
  }
  timing.best_seconds = *std::min_element(samples.begin(), samples.end());
  timing.median_seconds = median(std::move(samples));
  return timing;
}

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
  const auto time_batch = [&](int64_t calls) {
    const double start = now();
    for (int64_t i = 0; i < calls; ++i) call();
    return now() - start;
  };
  return time_batches(time_batch, kShortestSample, seconds, min_samples);
}

double median_of_single_calls(FunctionRef<double()> timed_call, double seconds) {
  return time_batches([&](int64_t) { return timed_call(); }, 0, seconds, 1).median_seconds;
}

Timing time_calls(Device device, FunctionRef<void()> call, double seconds, int min_samples) {
  const auto time_batch = [&](int64_t calls) {
    return seconds_on(device, [&] {
      for (int64_t i = 0; i < calls; ++i) call();
    });
  };
  return time_batches(time_batch, kShortestDeviceSample, seconds, min_samples);
}

}  // namespace tw
