#pragma once

#include <cstdint>
#include <optional>

#include "codegen/object.h"
#include "tune/probe.h"
#include "tune/worker/worker_process.h"

namespace tw {

/// What a contest needs to know of its entrants. In use it is an `Examiner`; a test of the
/// contest's rules can have one whose times are not at the mercy of the machine.
class Referee {
 public:
  Referee() = default;
  Referee(const Referee&) = delete;
  Referee& operator=(const Referee&) = delete;
  virtual ~Referee() = default;

  /// Runs the code between guard pages on both sets of inputs, and judges all that it wrote.
  virtual std::optional<Fault> check(const ObjectCode& code, bool approximate,
                                     double timeout_seconds) = 0;
  /// It changes when verdicts given so far have become void.
  virtual int epoch() const = 0;

  virtual WorkerProcess::Outcome time(int64_t id, const ObjectCode& code, TimingPlan plan,
                                      double timeout_seconds) = 0;

  /// From now on it checks at another of its probes, and times nothing. The constants stay as they
  /// are. Throws an `Error` if no inputs suit the kernel there; `probe` is any code to try them on.
  virtual void move_to(const Probe& point, const ObjectCode& probe) = 0;
};

}  // namespace tw
