// A multiprocessor as an H100 has it, in cycles. Other GPUs are near enough to rank tiles.
#pragma once

#include <algorithm>
#include <initializer_list>

namespace tw::gpu {

constexpr double kSchedulers = 4;  ///< Each issues for one warp in a cycle.
constexpr double kSharedBytesPerCycle = 128;
constexpr double kCacheBytesPerCycle = 40;
constexpr double kMemoryBytesPerCycle = 13;
/// For 2,048 multiply-adds, which are one `mma.sync` of 16-bit floats.
constexpr double kMatrixCycles = 1.7;
constexpr double kWarpgroupMatrixCycles = 1;
constexpr double kMemoryLatency = 1000;
constexpr double kBarrierCycles = 40;
constexpr double kLaunchCycles = 4000;

/// Units that work side by side never overlap perfectly.
inline double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time;
  return 0.85 * std::max(times) + 0.15 * sum;
}

}  // namespace tw::gpu
