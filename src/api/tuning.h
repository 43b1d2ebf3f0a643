// A search for a job, with the database before and after it.
#pragma once

#include <deque>
#include <optional>

#include "api/build.h"
#include "api/progress_line.h"
#include "search/search.h"

namespace tw {

/// Whether `options` ask for a search. Throws an `Error` if their budget makes no sense.
bool wants_tuning(const CompileOptions& options);

/// What a search of `job` is given, and what that refers to.
class SearchSetup {
 public:
  /// Throws an `Error` if nothing can be measured for the job's target. The job must outlive this.
  SearchSetup(const BasicJob& job, const CompileOptions& options);

  TuneOptions& options() { return options_; }

 private:
  ProgressLine line_;
  std::deque<Tensor> fetched_;  ///< The samples that were on a device.
  TuneOptions options_;
};

/// Adds the tensor instructions that `variants` use.
void note_intrinsics(const std::vector<ScheduledVariant>& variants, Tuning& report);

/// A user's own search space.
struct UserSpace {
  Space space;
  std::optional<Trace> first_try;
};

struct Tuned {
  ScheduleChoice choice;  ///< For `job.known_sizes()`.
  Tuning report;
  bool stored = false;  ///< Whether the database now has this schedule, or a faster one.
};

/// Searches the built-in rules, or else `user`'s space, and stores the best.
Tuned tune_job(const Job& job, const CompileOptions& options,
               const std::optional<UserSpace>& user = {});

}  // namespace tw
