#include "runtime/interruption.h"

#include <atomic>
#include <chrono>
#include <utility>

namespace tw {
namespace {

/// Asking may be costly: from Python it takes the interpreter's lock.
constexpr std::chrono::milliseconds kPollInterval(40);

std::atomic<void (*)()> host_poll = nullptr;
thread_local const std::function<void()>* own_poll = nullptr;
thread_local std::chrono::steady_clock::time_point next_poll;

}  // namespace

void set_interruption_poll(void (*poll)()) { host_poll = poll; }

void poll_interruption() {
  const auto poll = host_poll.load();
  const auto time = std::chrono::steady_clock::now();
  if (time < next_poll) return;
  next_poll = time + kPollInterval;
  if (own_poll == nullptr && poll != nullptr) poll();
  if (own_poll != nullptr && *own_poll) (*own_poll)();
}

OwnInterruption::OwnInterruption(std::function<void()> own)
    : own_(std::move(own)), outer_(std::exchange(own_poll, &own_)) {}

OwnInterruption::~OwnInterruption() { own_poll = outer_; }

}  // namespace tw
