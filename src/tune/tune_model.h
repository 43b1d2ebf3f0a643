// Tuning across the kernels of a model.
#pragma once

#include <map>
#include <string>

#include "plan/blueprint.h"

namespace tw {

struct ModelTuning {
  Routines routines;
  int trials = 0;
  double seconds = 0;
  /// Of one call of the whole model, as measured with the default routines and with `routines`.
  double default_us = 0;
  double best_us = 0;
  std::map<std::string, int> rejected;  ///< From reason to count.
  bool cancelled = false;
  bool stored = true;  ///< Whether the database has all the schedules that were kept.
};

/// Each distinct kernel is tuned once, for a share of the budget that follows its share of the
/// model's time. A kernel that is timed alone has its weights in cache, and in the model it has
/// not, so a new schedule is kept and stored only if it is faster there too, and the whole model
/// then beats the default schedules.
///
/// `options.tensors` are sample inputs of the model.
ModelTuning tune_model(const Blueprint& blueprint, const Database& database,
                       const TuneOptions& options);

}  // namespace tw
