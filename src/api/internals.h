// What the public classes hide, for the rest of this layer and the command.
#pragma once

#include <optional>

#include "api/job.h"
#include "lang/source.h"
#include "tilewright/kernel.h"
#include "tilewright/schedule.h"

namespace tw {

struct Internals {
  static const KernelSource& source_of(const Program& program);

  /// `schedule` is one of `job.plain(job.known_sizes())`. Other sizes, or all if there is no
  /// schedule, get `job.best_known`.
  static Kernel make_kernel(Job job, const std::optional<Schedule>& schedule,
                            std::optional<Tuning> tuning);

  static const Schedule& unwrap(const experimental::Schedule& schedule);
  static const ScheduleSetup& setup_of(const experimental::Schedule& schedule);
  /// Runs a user's `space` on `schedule`, which is one of `program` under `setup`.
  static void lend(Schedule& schedule, const Program& program, const ScheduleSetup& setup,
                   const experimental::Space& space);
};

}  // namespace tw
