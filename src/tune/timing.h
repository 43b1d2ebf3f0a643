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

/// On a GPU, `call` adds work to the default stream, and that is timed by the device's clock.
double time_call(Device device, FunctionRef<void()> call);
/// The same for about `seconds`, and at least `min_samples` times. Short calls are timed in
/// batches, so that the clock's own cost does not show. Warming up is the caller's business.
Timing time_calls(Device device, FunctionRef<void()> call, double seconds, int min_samples = 3);

}  // namespace tw
