// Timing of calls in this process.
#pragma once

#include <cstdint>
#include <vector>

#include "support/function_ref.h"
#include "tilewright/tensor.h"

namespace tw {

/// Seconds on a clock that never goes back.
double now();

/// Of two middle values it is the lower, since noise only ever adds time.
double median(std::vector<double> values);

struct Timing {
  double median_seconds = 0;  ///< Of one call.
  double best_seconds = 0;
  int64_t calls = 0;
};

/// Calls `call` for about `seconds`, and at least `min_samples` times. Short calls are timed in
/// batches, so that the clock's own cost does not show. Warming up is the caller's business.
Timing time_calls(FunctionRef<void()> call, double seconds, int min_samples = 3);
/// The median of `timed_call`, which gives the seconds of one call and may do more around it, over
/// about `seconds`.
double median_of_single_calls(FunctionRef<double()> timed_call, double seconds);
/// As `time_calls`, for calls that add work to the default stream of a GPU, by that device's clock.
Timing time_calls(Device device, FunctionRef<void()> call, double seconds, int min_samples = 3);

}  // namespace tw
