// A kernel at one choice of the sizes that are compiled in: a plan of one step.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "api/job.h"
#include "plan/loaded_plan.h"
#include "runtime/safe_points.h"

namespace tw {

/// Which schedules a kernel gets. With neither, the stored ones or else the default.
struct ScheduleChoice {
  RoutineTuning tuning;
  std::optional<Schedule> by_hand;
};

/// What `choice` stands for. `sizes` are those that are compiled in.
std::vector<ScheduledVariant> chosen_schedules(const Job& job, const SizeValues& sizes,
                                               const ScheduleChoice& choice = {});

/// Safe from many threads.
class Build {
 public:
  /// The job must outlive this.
  Build(const Job& job, SizeValues sizes, ScheduleChoice choice);

  const SizeValues& sizes() const { return sizes_; }
  std::vector<ScheduledVariant> schedules() const;
  /// There is none under the interpreter.
  const LoadedPlan& plan() const;

  /// The job's signature has checked the call.
  void run(const LoadedPlan::Call& call) const;

 private:
  Plan make_plan(const std::shared_ptr<const Routine>& routine) const;
  void interpret_call(const LoadedPlan::Call& call) const;

  const Job& job_;
  const SizeValues sizes_;
  const ScheduleChoice choice_;
  std::vector<PlanLimit> limits_;  ///< Over the signature's sizes.
  Func interpreted_;

  mutable ForkSafeMutex mutex_;
  mutable std::map<std::string, Tensor> constants_;  ///< Until a plan has them.
  mutable std::unique_ptr<LoadedPlan> plan_;
  mutable std::atomic<const LoadedPlan*> ready_ = nullptr;
};

}  // namespace tw
