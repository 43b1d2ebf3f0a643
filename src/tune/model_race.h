// Which schedules a model keeps and stores. A kernel that is timed alone has its weights in
// cache, so what a search has found must win in the model itself.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tune/trial_run.h"

namespace tw {

class ModelRace {
 public:
  /// As `TrialRun::time`, for the blueprint with each list of routines.
  using Timer = std::function<std::vector<Seconds>(const std::vector<Routines>&, Timed)>;

  /// It begins with the stored or default schedules, which `routines` may have compiled already.
  /// `blueprint` and `database` must outlive it.
  ModelRace(const Blueprint& blueprint, const Database& database, Timer timer,
            Routines routines = {});

  /// Takes what the searches found, for each kernel. A new routine must be faster inside the model,
  /// and the model with all those faster than it is now and than with the defaults. Only then are
  /// they stored. If the defaults win, they also take the place of what was stored before.
  ///
  /// In a hurry, it only races the whole model with what was found, and what was stored before
  /// stays.
  void consider(std::span<const TunedVariants> found, bool in_a_hurry);

  /// For each kernel. A later compile takes the same, as far as the database can be written.
  const std::vector<TunedVariants>& kept() const { return kept_; }
  const Routines& routines() const { return routines_; }
  const Seconds& kernel_seconds() const { return kernel_seconds_; }
  /// Of one call, in the latest race. Before any, both are the sum over the kernels.
  double seconds() const { return seconds_; }
  double default_seconds() const { return default_seconds_; }
  /// The kernels whose new routine was not faster in the model.
  int losses() const { return losses_; }
  /// Whether every write to the database succeeded.
  bool is_stored() const { return is_stored_; }

 private:
  std::vector<Seconds> time_kernels(const std::vector<Routines>& versions);
  Seconds time_calls(const std::vector<Routines>& versions);
  void race_with_defaults(const Routines& proposed, const Seconds& proposed_seconds);
  void return_to_defaults();
  void keep(size_t kernel, const TunedVariants& variants);

  const Blueprint& blueprint_;
  const Database& database_;
  Timer timer_;
  std::vector<TunedVariants> kept_;
  Routines routines_;  ///< Compiled from those.
  Routines defaults_;  ///< Null where it has not been compiled yet.
  Seconds kernel_seconds_;
  double seconds_;
  double default_seconds_;
  int losses_ = 0;
  bool is_stored_ = true;
};

}  // namespace tw
