// What a schedule holds.
#pragma once

#include <memory>
#include <vector>

#include "analysis/outline.h"
#include "schedule/schedule.h"
#include "support/random.h"

namespace tw {

/// The function at one moment, with its parent index.
struct Version {
  explicit Version(Func f, std::shared_ptr<const program::Instance> from = nullptr)
      : func(std::move(f)), outline(func), instance(std::move(from)) {}
  Func func;
  Outline outline;
  std::shared_ptr<const program::Instance> instance;  ///< Set if `func` is its plain loops.
};

/// What a handle stands for.
struct Slot {
  // The two places that `sample_compute_location` can give in place of a loop.
  static constexpr int64_t kRoot = -1;
  static constexpr int64_t kInline = -2;

  uint64_t step;  ///< As in the handle.
  int64_t value;  ///< The identity of a loop or block, or a sampled number.
};

struct ScheduleState {
  std::shared_ptr<const Version> current;
  Target target;
  Arithmetic arithmetic;
  Random random;
  Chooser chooser;
  Trace trace;
  std::vector<Slot> slots;
  /// The body after each step, to tell which step removed a loop or block. Most nodes are shared.
  std::vector<Stmt> history;
  int choices = 0;  ///< The sampling steps so far.
};

}  // namespace tw
