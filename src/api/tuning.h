// A search for a compilation's schedules.
#pragma once

#include <memory>
#include <optional>

#include "api/build.h"
#include "search/search.h"

namespace tw {

/// A user's own search space.
struct UserSpace {
  Space space;
  std::optional<Trace> first_try;
};

struct Tuned {
  std::unique_ptr<Build> build;  ///< For what the options settle. It is not prepared yet.
  Tuning report;
  bool stored = false;  ///< Whether the database now has these schedules, or faster ones.
};

/// Searches the built-in rules, or else `user`'s space, and stores the best. Throws an `Error` if
/// nothing can be measured for the target.
Tuned tune_compilation(Compilation& compilation, const CompileOptions& options,
                       const std::optional<UserSpace>& user = {});

}  // namespace tw
