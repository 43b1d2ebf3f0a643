#include "runtime/safe_points.h"

#include <pthread.h>

#include <condition_variable>
#include <mutex>
#include <utility>

#include "runtime/core/gpu/gpu.h"

namespace tw {
namespace {

struct State {
  std::mutex mutex;
  std::condition_variable changed;
  int inside = 0;    ///< Threads that are in the compiler, and not at a safe point.
  int stoppers = 0;  ///< Threads that wait for those, or are forking. No other may enter.
};

/// Never destroyed, since threads wait on it while the process ends.
State* state = nullptr;
/// One more in each forked child.
std::atomic<uint32_t> generation = 1;
thread_local bool is_inside = false;

/// Returns what it was.
bool set_inside(bool inside) {
  if (inside == is_inside) return inside;
  std::unique_lock lock(state->mutex);
  if (inside) {
    state->changed.wait(lock, [] { return state->stoppers == 0; });
    ++state->inside;
  } else if (--state->inside == 0 && state->stoppers > 0) {
    state->changed.notify_all();
  }
  return std::exchange(is_inside, inside);
}

void resume_in_parent() {
  const std::scoped_lock lock(state->mutex);
  --state->stoppers;
  state->inside += is_inside ? 1 : 0;
  state->changed.notify_all();
}

/// The old state has waiters that do not exist here.
void resume_in_child() {
  new (state) State{.inside = is_inside ? 1 : 0};
  ++generation;
}

/// It runs before the static objects of a program that may compile in their constructors.
[[gnu::constructor(101)]] void watch_forks() {
  state = new State;
  // The latest handler prepares first. A thread that is waited for may still need a device's lock,
  // and a handler that it registered during the wait would not run in the child.
  tw_pool_watch_forks();
  tw_gpu_watch_forks();
  pthread_atfork(stop_compiler_threads, resume_in_parent, resume_in_child);
}

}  // namespace

CompilerSection::CompilerSection() : was_inside_(set_inside(true)) {}
CompilerSection::~CompilerSection() { set_inside(was_inside_); }

SafePoint::SafePoint() : was_inside_(set_inside(false)) {}
SafePoint::~SafePoint() { set_inside(was_inside_); }

void ForkSafeMutex::lock() {
  const uint32_t own = generation.load(std::memory_order_relaxed);
  if (held_in_.exchange(own) != own) return;
  const SafePoint waiting;
  while (held_in_.exchange(own) == own) held_in_.wait(own);
}

void ForkSafeMutex::unlock() {
  held_in_.store(0);
  held_in_.notify_all();
}

// A thread that forks from a callback does not wait for itself.
void stop_compiler_threads() {
  std::unique_lock lock(state->mutex);
  ++state->stoppers;
  state->inside -= is_inside ? 1 : 0;
  state->changed.notify_all();
  state->changed.wait(lock, [] { return state->inside == 0; });
}

}  // namespace tw
