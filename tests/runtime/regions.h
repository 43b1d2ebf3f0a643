// Running parallel regions from tests.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <latch>
#include <memory>
#include <thread>
#include <vector>

#include "runtime/core/core.h"
#include "support/function_ref.h"

namespace tw {

using Context = std::unique_ptr<tw_context, decltype(&tw_context_destroy)>;
using Task = FunctionRef<int32_t(tw_worker*)>;

inline Context make_context(int threads) {
  return {tw_context_create(threads), tw_context_destroy};
}

inline int32_t parallel(const Context& context, int64_t iterations, Task task) {
  const tw_task call = [](tw_context*, tw_worker* worker, const void* captured) {
    return (*static_cast<const Task*>(captured))(worker);
  };
  return tw_parallel(context.get(), call, &task, iterations);
}

inline void each_claim(tw_worker* worker, FunctionRef<void(int64_t, int64_t)> use) {
  std::array<int64_t, 2> range;
  while (tw_claim(worker, range.data()) != 0) use(range[0], range[1]);
}

/// The counts are plain memory, so that ThreadSanitizer checks the pool's ordering.
inline bool visits_each_once(const Context& context, int64_t iterations) {
  std::vector<int> visits(iterations, 0);
  const int32_t status = parallel(context, iterations, [&](tw_worker* worker) {
    each_claim(worker, [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) ++visits[i];
    });
    return TW_OK;
  });
  return status == TW_OK && std::ranges::count(visits, 1) == iterations;
}

/// Runs `task` on exactly `threads` threads, by holding each until all have come.
inline int32_t on_every_thread(const Context& context, int threads, Task task) {
  // Callers that have just run still count, and would keep a share of the processors.
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::latch arrived(threads);
  return parallel(context, threads, [&](tw_worker* worker) {
    arrived.arrive_and_wait();
    const int32_t status = task(worker);
    each_claim(worker, [](int64_t, int64_t) {});
    return status;
  });
}

}  // namespace tw
