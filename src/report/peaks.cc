#include "report/peaks.h"

#include <fmt/core.h>

#include <algorithm>

#include "api/probes.h"

namespace tw::report {
namespace {

constexpr double kSecondsEach = 0.15;
/// A shorter sum shows only the cost of a call.
constexpr double kLeastTimedBytes = 16 << 10;

}  // namespace

Peaks measure_peaks(const Machine& machine) {
  const Target& target = machine.target;
  Peaks peaks = {peak_flops(machine, kSecondsEach),
                 bandwidth(machine, memory_bytes(target), kSecondsEach)};
  if (!target.gpu)
    peaks.cache = bandwidth(machine, target.threads * target.l2_bytes / 2, kSecondsEach);
  return peaks;
}

Roof measure_roof(const Machine& machine, const Work& work, double seconds) {
  const double each = std::min(kSecondsEach, seconds / 4);
  const double bytes =
      std::clamp(work.bytes, kLeastTimedBytes, static_cast<double>(memory_bytes(machine.target)));
  return {work.needed_operations / peak_flops(machine, each),
          work.bytes / bandwidth(machine, static_cast<int64_t>(bytes), each)};
}

std::string describe(const Peaks& peaks) {
  return fmt::format(
      "{:.0f} GFLOP/s, {:.0f} GB/s from memory{}", peaks.flops / 1e9, peaks.memory / 1e9,
      peaks.cache > 0 ? fmt::format(", {:.0f} GB/s from L2", peaks.cache / 1e9) : "");
}

}  // namespace tw::report
