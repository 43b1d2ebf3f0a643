// Keeps a fork, or the end of the process, from coming while another thread is in the compiler.
//
// LLVM, SQLite and the C++ library have locks and static objects of their own. A child would find
// those locks held for ever, and `exit` destroys those objects under any thread that still runs.
// So both wait until every other thread is outside the compiler, or at a safe point within it.
#pragma once

#include <atomic>
#include <cstdint>

namespace tw {

/// While it lives, this thread is in the compiler. These nest, also within a `SafePoint`.
class CompilerSection {
 public:
  CompilerSection();
  CompilerSection(const CompilerSection&) = delete;
  CompilerSection& operator=(const CompilerSection&) = delete;
  ~CompilerSection();

 private:
  bool was_inside_;
};

/// While it lives, this thread holds no lock but a `ForkSafeMutex`, whose data is whole. A thread
/// in the compiler must be at one whenever it waits for another thread.
class SafePoint {
 public:
  SafePoint();
  SafePoint(const SafePoint&) = delete;
  SafePoint& operator=(const SafePoint&) = delete;
  ~SafePoint();

 private:
  bool was_inside_;
};

/// Lets a waiting fork or exit go ahead. Long work calls it between its steps.
inline void pass_safe_point() { const SafePoint point; }

/// A mutex that a forked child finds unlocked. What it guards may only change within a
/// `CompilerSection`, or by single stores.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  std::atomic<uint32_t> held_in_ = 0;  ///< The generation of the process that locked it, or 0.
};

/// Waits for the other threads to leave the compiler or to reach a safe point, and holds them there
/// for good. It is for a process that ends without joining its threads.
void stop_compiler_threads();

}  // namespace tw
