// One random program under one random schedule.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "differential/examine.h"

namespace tw::differential {

/// From this far past 0 or `kFirstGpuSeed`, a seed draws a kernel that updates, scatters or scans.
constexpr uint64_t kUpdateSeeds = kFirstGpuSeed / 2;
/// From this far, and up to those, it draws one of `draw_hazard`.
constexpr uint64_t kHazardSeeds = kFirstGpuSeed / 4;
/// From this far, one whose indices may be out of range.
constexpr uint64_t kCheckSeeds = kFirstGpuSeed / 10 * 9;

struct Trial {
  Program program;
  std::vector<TraceStep> steps;

  /// The kernel, and Python that schedules it.
  std::string describe() const;
};

/// What went wrong, if anything did.
using Fault = std::optional<std::string>;

/// Draws a trial and examines it.
Fault run_seed(uint64_t seed, Tally& tally);
/// Only draws it. It ends where drawing met a fault. A step that is known to crash, given by its
/// number among those tried, is recorded and not applied.
Trial draw_trial(uint64_t seed, int64_t fatal_try = 0);
/// Examines a trial that may have been changed. Steps that no longer apply are left out.
Fault run_trial(const Trial& trial, Tally& tally);

/// Trials that are one step simpler, the boldest first. Not all are valid.
std::vector<Trial> simpler_trials(const Trial& trial);

}  // namespace tw::differential
