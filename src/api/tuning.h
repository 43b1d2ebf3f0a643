// A search for a job, with the database before and after it.
#pragma once

#include <optional>

#include "api/build.h"
#include "search/search.h"

namespace tw {

/// Whether `options` ask for a search. Throws an `Error` if their budget makes no sense.
bool wants_tuning(const CompileOptions& options);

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
