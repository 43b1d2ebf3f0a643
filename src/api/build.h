// A source at one binding: a blueprint, its schedules, and the plan that runs it.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "api/compilation.h"
#include "runtime/safe_points.h"

namespace tw {

/// Which schedules a blueprint's kernels get. If it is empty, the stored ones or else the default.
struct ScheduleChoice {
  std::vector<TunedVariants> tuned;  ///< None, or what tuning kept for each kernel.
  Routines compiled;                 ///< None, or those compiled already.
  std::optional<Schedule> by_hand;   ///< For the only kernel.
  bool is_users = false;             ///< It is by hand, or from a user's space.
};

/// It compiles nothing until it is asked to. Its constant methods are safe from many threads.
class Build {
 public:
  /// `blueprint` is one of the compilation's, which need not outlive this.
  Build(const Compilation& compilation, Blueprint blueprint, ScheduleChoice choice = {});
  /// Does the work, and finds the faults, that should not wait for a call.
  void prepare();

  const Settings& settings() const { return settings_; }
  /// The compilation's, with the outputs and the requirements of this binding.
  const Signature& signature() const { return signature_; }
  /// It has no constants once the plan has them, unless there are several targets.
  const Blueprint& blueprint() const { return blueprint_; }
  const ScheduleChoice& choice() const { return choice_; }
  /// There is none under the interpreter.
  const LoadedPlan& plan() const;
  /// With its constants as they were before packing. It needs a blueprint that still has them.
  Plan unloaded_plan() const;

  /// Checks the rest of a call whose inputs have bound `values`, and hands it to `use` in the form
  /// that the plan takes.
  void check(const KernelCall& call, std::span<const int64_t> values,
             FunctionRef<void(const PlanCall&)> use) const;
  /// It must have been prepared.
  void run(const PlanCall& call) const;

  /// Of a call whose inputs have bound `values`.
  int64_t scratch_bytes(std::span<const int64_t> values) const;

  /// Those of one of the blueprint's kernels.
  std::vector<ScheduledVariant> schedules(size_t kernel) const;

 private:
  /// The caller holds the lock.
  Plan compile_and_link() const;

  const Settings settings_;
  const std::shared_ptr<DeviceConstants> device_constants_;
  const ScheduleChoice choice_;
  Signature signature_;
  /// Where each of the plan's sizes and inputs is among the signature's. A plan takes no input that
  /// the binding made a constant.
  std::vector<int> size_places_;
  std::vector<size_t> input_places_;
  std::vector<Func> interpreted_;  ///< For each kernel.

  mutable ForkSafeMutex mutex_;
  mutable Blueprint blueprint_;
  mutable Routines routines_;
  mutable std::unique_ptr<LoadedPlan> plan_;
  mutable std::atomic<const LoadedPlan*> ready_ = nullptr;  ///< Set after the three above.
};

/// One with the stored or default schedules, ready for a call.
std::shared_ptr<const Build> prepared(const Compilation& compilation, Blueprint blueprint);

}  // namespace tw
