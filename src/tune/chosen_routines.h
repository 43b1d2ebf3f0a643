// Which routines a model runs while it is tuned, and what is stored of them.
#pragma once

#include <span>
#include <vector>

#include "plan/blueprint.h"

namespace tw {

/// Times versions of one model in turns, and gives the figures of each.
class ModelTimer {
 public:
  ModelTimer() = default;
  ModelTimer(const ModelTimer&) = delete;
  ModelTimer& operator=(const ModelTimer&) = delete;
  virtual ~ModelTimer() = default;

  /// The seconds that one call spends in each kernel.
  virtual std::vector<std::vector<double>> time_kernels(const std::vector<Routines>& versions) = 0;
  virtual std::vector<double> time_calls(const std::vector<Routines>& versions) = 0;
};

/// They are always those that a later compile would take, as far as the database can be written.
class ChosenRoutines {
 public:
  /// It begins with the stored or default routines. All three must outlive it.
  ChosenRoutines(const Blueprint& blueprint, const Database& database, ModelTimer& timer);

  /// Takes what the searches found, one for each kernel. A new routine must be faster inside the
  /// model, and the model with all those faster than it is now and than with the defaults. Only
  /// then are they stored. If the defaults win, they also take the place of what was stored before.
  ///
  /// In a hurry, it only races the whole model, and what was stored before stays.
  void consider(std::span<const RoutineTuning> tunings, bool in_a_hurry);

  const Routines& routines() const { return routines_; }
  const std::vector<double>& kernel_seconds() const { return kernel_seconds_; }
  /// Of one call, in the latest race. Before any, both are the sum over the kernels.
  double seconds() const { return seconds_; }
  double default_seconds() const { return default_seconds_; }
  /// The kernels whose new routine was not faster in the model.
  int losses() const { return losses_; }
  /// Whether every write to the database succeeded.
  bool is_stored() const { return is_stored_; }

 private:
  std::vector<double> race(const std::vector<Routines>& versions);
  void return_to(const Routines& defaults);
  void store(size_t kernel, const RoutineTuning& tuning);

  const Blueprint& blueprint_;
  const Database& database_;
  ModelTimer& timer_;
  Routines routines_;
  std::vector<double> kernel_seconds_;
  double seconds_;
  double default_seconds_;
  int losses_ = 0;
  bool is_stored_ = true;
};

}  // namespace tw
