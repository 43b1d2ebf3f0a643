// Lets the program that hosts the compiler break off a long compile, as Python does on Ctrl-C.
#pragma once

#include <functional>

namespace tw {

/// `poll` abandons the compile by throwing. It is called on the thread that asked for the compile.
void set_interruption_poll(void (*poll)());

/// Long work calls it between those of its steps after which nothing is half done.
void poll_interruption();

/// While it lives, this thread polls `own` in place of the host's, or nothing if that is empty. A
/// search has results to store first, and so asks for itself whether to stop.
class OwnInterruption {
 public:
  explicit OwnInterruption(std::function<void()> own = {});
  OwnInterruption(const OwnInterruption&) = delete;
  OwnInterruption& operator=(const OwnInterruption&) = delete;
  ~OwnInterruption();

 private:
  std::function<void()> own_;
  const std::function<void()>* outer_;
};

}  // namespace tw
