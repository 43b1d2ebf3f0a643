// Ctrl-C. It ends the process at once, except where something must be finished first.
#pragma once

namespace tw::cli {

constexpr int kInterruptedStatus = 130;

void install_interrupt_handler();

/// While one exists, a first Ctrl-C is only noted.
class DeferInterrupt {
 public:
  DeferInterrupt();
  DeferInterrupt(const DeferInterrupt&) = delete;
  DeferInterrupt& operator=(const DeferInterrupt&) = delete;
  ~DeferInterrupt();
};

/// Whether a Ctrl-C has been noted.
bool interrupted();

}  // namespace tw::cli
