// Where schedules are built, checked and timed: on this machine, or on those of a cluster.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "schedule/schedule.h"
#include "tune/fault.h"

namespace tw {

/// Names a submission. They count up from the default schedule's.
using CandidateId = int64_t;
constexpr CandidateId kDefaultId = 0;

struct Submission {
  CandidateId id = kDefaultId;
  Schedule schedule;
  bool eligible = true;  ///< It may win. With a user's space, the default schedule may not.
  bool seeded = false;   ///< It is in the run-off whatever its time: the default or the stored one.
};

/// News of one submission. A later one replaces an earlier.
struct Measurement {
  CandidateId id = kDefaultId;
  std::optional<double> seconds;  ///< Of one call. Nothing if it is out.
  bool is_trial = false;          ///< It has just been run, and no other had the same code.
  std::optional<Fault> fault;     ///< Each is told once, however many share the code.
  TW_FIELDS(id, seconds, is_trial, fault)
};

/// The best submission that has passed its check.
struct Leader {
  CandidateId id = kDefaultId;
  double seconds = 0;
  double default_seconds = 0;
  TW_FIELDS(id, seconds, default_seconds)
};

/// What a measurer has learned when it is open.
struct FirstRun {
  std::optional<double> seconds;  ///< Of one call under the default schedule, still unchecked.
  std::vector<std::vector<int64_t>> timed_at;  ///< The open sizes of each call that it times.
  TW_FIELDS(seconds, timed_at)
};

/// It serves one task. Any method may be left by what `poll` throws, and the measurer stays usable.
class Measurer {
 public:
  /// These are only called from within the measurer's methods.
  struct Observer {
    std::function<void(const Measurement&)> measured;
    std::function<void(const Leader&)> leads;
    Poll poll;
  };

  Measurer() = default;
  Measurer(const Measurer&) = delete;
  Measurer& operator=(const Measurer&) = delete;
  virtual ~Measurer() = default;

  /// Settles on inputs, and runs the default schedule once. That must also be the first submission.
  virtual FirstRun open(const Submission& fallback) = 0;
  /// Returns as soon as the measurer could take another batch. What has not begun within `seconds`
  /// is dropped, but for the first.
  virtual void submit(std::vector<Submission> batch, double seconds) = 0;
  /// How many submissions have been neither measured nor dropped.
  virtual size_t pending() const = 0;
  /// Returns once fewer are pending.
  virtual void await() = 0;

  /// What one machine took to build and measure each of the latest batch.
  virtual double seconds_per_candidate() const = 0;
  /// How many a batch needs to keep all of a machine's cores building.
  virtual int builders() const = 0;

  /// About how long a thorough run-off would take.
  virtual double run_off_seconds() = 0;
  /// Times the best few and the seeded ones in turn on one machine, for at most about `seconds`.
  virtual void run_off(double seconds) = 0;
  /// Checks the leader at the other points, and then whoever takes its place. Nothing can follow.
  virtual void check_across_range() = 0;
};

}  // namespace tw
