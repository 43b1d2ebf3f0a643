#include "cli/interrupt.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "runtime/interruption.h"

namespace tw::cli {
namespace {

std::atomic<bool> deferred = false;
std::atomic<bool> noted = false;

void on_interrupt(int /*signal*/) {
  if (!deferred || noted.exchange(true)) _exit(kInterruptedStatus);
}

}  // namespace

void install_interrupt_handler() {
  struct sigaction action{};
  action.sa_handler = on_interrupt;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  // A compile has nothing to finish, even one that a search begins with.
  set_interruption_poll([] {
    if (noted) _exit(kInterruptedStatus);
  });
}

DeferInterrupt::DeferInterrupt() { deferred = true; }
DeferInterrupt::~DeferInterrupt() { deferred = false; }

bool interrupted() { return noted; }

}  // namespace tw::cli
