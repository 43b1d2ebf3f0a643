// How much a call does, for rates that compare across schedules.
#pragma once

#include "ir/func.h"
#include "program/stages/to_func.h"

namespace tw {

struct Work {
  double operations = 0;  ///< On data, as the definitions state them. A function counts as one.
  double bytes = 0;       ///< Of the inputs, constants and outputs, each taken once.
  /// What the machine's peak bounds: those of the cheapest spelling that is known. One on 64 bits
  /// counts twice, since a vector holds half as many.
  double needed_operations = 0;
};

/// `plain` is unscheduled and has no open sizes.
Work count_work(const Func& plain);
/// The same, and it tries the rewrites.
Work count_work(program::Instance instance);

}  // namespace tw
