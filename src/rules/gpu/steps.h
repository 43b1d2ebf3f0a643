// Steps that all the GPU rules take.
#pragma once

#include <algorithm>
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
/// The shared memory that a schedule can count on. An OpenCL compiler may keep a little.
inline double usable_shared_bytes(const Gpu& gpu) {
  return real(gpu.shared_bytes - (gpu.api == GpuApi::opencl ? 128 : 0));
}
/// The threads that the whole device holds at once.
double resident_threads(const Gpu& gpu);

int64_t power_of_two_above(double value);
/// The size of a block for that many iterations.
inline int64_t threads_for(const Script& s, double wanted) {
  return std::min({kUsualThreads, most_threads(device(s)), power_of_two_above(wanted)});
}
/// From `least` to `most`, both included.
std::vector<int64_t> powers_of_two(int64_t least, int64_t most);

/// With `kMaxExtent` for one that is open.
int64_t extent_of(const Script& s, LoopRef loop);

void bind(Script& s, LoopRef loop, ThreadAxis axis);
/// Gives each iteration a thread, in blocks of that many.
void bind_whole(Script& s, LoopRef loop, const Decided& threads);
/// One loop for `loops`, or if there are none, one that runs once around `inside`.
LoopRef joined_loop(Script& s, const Loops& loops, const LoopOrBlock& inside);
/// Vectorizes a loop of more than one iteration.
void vectorize(Script& s, LoopRef loop);
/// Unrolls the innermost of `loops` that make at most `copies` together.
void unroll_innermost(Script& s, const Loops& loops, int64_t copies);

/// Returns adjacent `loops` with each open extent of a tile made as long as it can be, and guarded.
Loops with_fixed_extents(Script& s, Loops loops);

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

/// Has `along_x` by `along_y` threads copy a tile between shared memory and the device's, in whole
/// vectors where they can. `axes` is the order of its loops. With 0 for `along_y`, it binds no
/// loop to that axis.
void copy_tile(Script& s, const Stage& copy, const std::vector<size_t>& axes, const Buffer& shared,
               const Decided& along_x, int64_t along_y);
/// The axes of a copy in the order in which its source lies in memory.
std::vector<size_t> in_source_order(const Stage& copy);
/// With an odd number of 16-byte chunks in a row, eight rows lie in different banks.
void pad_rows(Script& s, BlockRef copy, size_t dimension);

}  // namespace tw::gpu
