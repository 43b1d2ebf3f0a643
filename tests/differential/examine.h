// The comparison at the heart of the differential test.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "differential/program.h"
#include "schedule/schedule.h"

namespace tw::differential {

/// What was being done when a fault showed.
enum class Phase : uint8_t {
  drawing,
  plain,
  scheduling,
  replaying,
  interpreting,
  compiling,
  running
};
std::string_view name_of(Phase phase);

/// What one or more programs came to. It is plain data, so that processes can share it.
struct Tally {
  static constexpr size_t kMostPrimitives = 64;

  int64_t programs = 0;
  int64_t with_open_sizes = 0;
  int64_t searched = 0;   ///< Scheduled by the built-in rules.
  int64_t too_large = 0;  ///< Too long to interpret, or refused by lowering, as unfit for a GPU.
  int64_t elements = 0;   ///< Compared.
  int64_t undecided = 0;  ///< Those that differed where rounding allows any difference.
  // Of programs with wrong indices: the calls that had to fail, and those that had not to.
  int64_t failed_calls = 0;
  int64_t sound_calls = 0;
  // Of the random steps, by position in the catalog.
  std::array<int64_t, kMostPrimitives> tried{};
  std::array<int64_t, kMostPrimitives> accepted{};
  Phase phase = Phase::drawing;

  void add(const Tally& other);
  std::string report() const;
};

/// A program with this seed or a later one is scheduled for a GPU, and its launches are simulated.
constexpr uint64_t kFirstGpuSeed = 1'000'000'000;

/// If set, launches that were lowered for it also run on its first device.
inline std::optional<GpuApi> device_to_run_on;

/// Whether every program gets its default schedule, and none random steps.
inline bool only_default_schedules = false;

/// A schedule of the program with no steps yet.
Schedule plain_schedule(const Program& program);

/// Checks that the schedule's trace replays, and that its function computes what the program says,
/// both interpreted and compiled. Any exception is a fault.
void examine(const Program& program, const Func& plain, const Schedule& scheduled, Tally& tally);
/// What `examine` does for a program with wrong indices: each of some calls must fail just if a
/// result depends on one.
void examine_checks(const Program& program, const Func& plain, const Schedule& scheduled,
                    Tally& tally);

}  // namespace tw::differential
