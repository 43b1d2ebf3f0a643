#include "tune/batch.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "lower/lower.h"
#include "runtime/core/core.h"

namespace tw {
namespace {

Built build(const Schedule& schedule) {
  try {
    return {emit_object(lower(schedule.func(), schedule.target()), schedule.target())};
  } catch (const Error& error) {
    return {.fault = Fault{Fault::Kind::not_built, error.what()}};
  } catch (const std::exception& error) {
    return {.fault = Fault{Fault::Kind::not_built, error.what()}, .internal = true};
  }
}

}  // namespace

std::vector<Built> build_all(std::span<const Schedule> schedules, const Poll& poll) {
  std::vector<Built> results(schedules.size());
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  std::condition_variable changed;
  size_t done = 0;
  const auto work = [&](const std::stop_token& stop) {
    for (size_t i = next++; i < schedules.size() && !stop.stop_requested(); i = next++) {
      results[i] = build(schedules[i]);
      const std::scoped_lock lock(mutex);
      if (++done == schedules.size()) changed.notify_one();
    }
  };
  const auto all_done = [&] {
    std::unique_lock lock(mutex);
    return changed.wait_for(lock, std::chrono::milliseconds(50),
                            [&] { return done == schedules.size(); });
  };

  // If `poll` throws, each thread finishes the schedule that it is at.
  std::vector<std::jthread> threads(std::min<size_t>(schedules.size(), tw_available_threads()));
  for (std::jthread& thread : threads) thread = std::jthread(work);
  while (!all_done()) poll();
  return results;
}

}  // namespace tw
