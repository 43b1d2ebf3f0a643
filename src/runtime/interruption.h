// Lets the program that hosts the compiler break off a long compile, as Python does on Ctrl-C.
#pragma once

namespace tw {

/// `poll` abandons the compile by throwing. It is called on the thread that asked for the compile.
void set_interruption_poll(void (*poll)());

/// Long work calls it between those of its steps after which nothing is half done.
void poll_interruption();

/// While it lives, this thread is not interrupted. A search has results to store first, and so asks
/// for itself whether to stop.
class Uninterrupted {
 public:
  Uninterrupted();
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;
  ~Uninterrupted();
};

}  // namespace tw
