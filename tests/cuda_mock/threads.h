// The threads of a launch. Each is a fiber that runs until it has to wait, and a warp goes as far
// as it can before the next one starts. So a missing barrier gives a wrong result on every run.
#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "failure.h"
#include "machine.h"

namespace mock {

constexpr int kWarp = 32;
constexpr int kMostThreads = 1024;
constexpr size_t kMostSharedBytes = size_t{227} << 10;

/// Throws a `Failure` if a thread faults. Only one may run at a time.
void run_grid(const Entry& entry, void* const* arguments, Index grid, Index block,
              size_t shared_bytes);

// The rest is for the thread that is running. It may hold nothing that has a destructor.

/// Ends the launch.
[[noreturn]] void fault(CUresult result, const char* reason);

/// What each lane of a warp brought. That of a lane which has ended, or never began, is null.
using Lanes = std::span<const void* const, kWarp>;
/// Waits for the rest of the warp, which must come to the same `work`. That is then done once.
void meet_warp(void (*work)(Lanes), const void* brought);

/// The memory at a shared address, which must be in range and a multiple of `bytes`.
unsigned char* shared_at(unsigned address, size_t bytes);

struct PendingCopy {
  unsigned char* to;
  std::array<unsigned char, 16> value;
  size_t bytes;
};
/// The thread's groups of asynchronous copies, oldest first. The last has not been committed.
std::deque<std::vector<PendingCopy>>& copy_groups();

/// Its groups of asynchronous products, in the same order. Each ends by being called.
std::deque<std::vector<std::function<void()>>>& product_groups();

}  // namespace mock
