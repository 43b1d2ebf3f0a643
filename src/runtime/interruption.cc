#include "runtime/interruption.h"

#include <atomic>
#include <chrono>

namespace tw {
namespace {

/// Asking may be costly: from Python it takes the interpreter's lock.
constexpr std::chrono::milliseconds kPollInterval(40);

std::atomic<void (*)()> host_poll = nullptr;
thread_local int uninterrupted_scopes = 0;
thread_local std::chrono::steady_clock::time_point next_poll;

}  // namespace

void set_interruption_poll(void (*poll)()) { host_poll = poll; }

void poll_interruption() {
  const auto poll = host_poll.load();
  const auto time = std::chrono::steady_clock::now();
  if (poll == nullptr || uninterrupted_scopes > 0 || time < next_poll) return;
  next_poll = time + kPollInterval;
  poll();
}

Uninterrupted::Uninterrupted() { ++uninterrupted_scopes; }
Uninterrupted::~Uninterrupted() { --uninterrupted_scopes; }

}  // namespace tw
