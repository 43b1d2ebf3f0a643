#include "runtime/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/core/core.h"
#include "runtime/interruption.h"
#include "runtime/safe_points.h"

namespace tw {

namespace {

/// Unwinds a helper whose results nobody waits for any more.
struct Abandoned {};

}  // namespace

void in_parallel(size_t count, FunctionRef<void(size_t)> work, const Poll& poll) {
  // Only a helper has one. A helper does not pass this line, so it would run no destructor.
  static thread_local const std::stop_token* own_stop = nullptr;
  if (!poll && (count <= 1 || own_stop != nullptr)) {
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) pass_safe_point();
      if (own_stop != nullptr && own_stop->stop_requested()) throw Abandoned();
      work(i);
    }
    return;
  }
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  std::condition_variable changed;
  size_t done = 0;
  std::vector<std::exception_ptr> thrown(count);
  const auto serve = [&](const std::stop_token& stop) {
    own_stop = &stop;
    for (size_t i = next++; i < count && !stop.stop_requested(); i = next++) {
      try {
        const CompilerSection section;
        work(i);
      } catch (...) {
        thrown[i] = std::current_exception();
      }
      const std::scoped_lock lock(mutex);
      if (++done == count) changed.notify_one();
    }
  };
  const auto all_done = [&] {
    std::unique_lock lock(mutex);
    return changed.wait_for(lock, std::chrono::milliseconds(50), [&] { return done == count; });
  };

  const SafePoint waiting;
  std::vector<std::jthread> threads(std::min<size_t>(count, tw_available_threads()));
  for (std::jthread& thread : threads) thread = std::jthread(serve);
  try {
    while (!all_done()) {
      const CompilerSection section;
      poll ? poll() : poll_interruption();
    }
  } catch (...) {
    // All are told before any is waited for.
    for (std::jthread& thread : threads) thread.request_stop();
    throw;
  }
  for (const std::exception_ptr& exception : thrown) {
    if (exception) std::rethrow_exception(exception);
  }
}

}  // namespace tw
