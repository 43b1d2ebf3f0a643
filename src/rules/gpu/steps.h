// Steps that all the GPU rules take.
#pragma once

#include <cstdint>
#include <vector>

#include "rules/stage.h"

namespace tw::gpu {

/// Enough warps to share a block's fixed costs, and few enough for many blocks to be resident.
constexpr int64_t kUsualThreads = 256;
/// A thread's loop of up to this many iterations is unrolled, so its loads are in flight together.
constexpr int64_t kLongestUnrolled = 32;

inline const Gpu& device(const Script& s) { return s.target().gpu.value(); }

/// The most threads that a block may have along one axis.
int64_t most_threads(const Gpu& gpu, ThreadAxis axis = ThreadAxis::thread_x);
/// The threads that the whole device holds at once.
double resident_threads(const Gpu& gpu);

int64_t power_of_two_above(double value);
/// From `least` to `most`, both included.
std::vector<int64_t> powers_of_two(int64_t least, int64_t most);

/// With `kMaxExtent` for one that is open.
int64_t extent_of(const Script& s, LoopRef loop);

void bind(Script& s, LoopRef loop, ThreadAxis axis);
/// One loop for `loops`, or if there are none, one that runs once around `inside`.
LoopRef joined_loop(Script& s, const Loops& loops, const LoopOrBlock& inside);
/// Vectorizes a loop of more than one iteration.
void vectorize(Script& s, LoopRef loop);
/// Unrolls the innermost of `loops` that make at most `copies` together.
void unroll_innermost(Script& s, const Loops& loops, int64_t copies);

/// How many adjacent iterations of `loops`, taken as one, a thread can load and store at once: each
/// tensor that moves with them does so in aligned runs. The `on_chip` ones are left out, since
/// their layout follows from the schedule.
int64_t aligned_lanes(const Script& s, BlockRef block, const Loops& loops,
                      const std::vector<Buffer>& on_chip = {});

/// The loops of `for step: for thread: for lane`, in which neighbours touch neighbouring memory.
struct Spread {
  LoopRef steps;
  LoopRef threads;
  LoopRef lanes;
};
Spread spread(Script& s, const Loops& loops, const Decided& threads, int64_t lanes);

}  // namespace tw::gpu
