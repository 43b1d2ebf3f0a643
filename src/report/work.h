// How much a call does, for rates that compare across schedules.
#pragma once

#include "ir/func.h"

namespace tw {

struct Work {
  double operations = 0;  ///< On data, as the definitions state them. A function counts as one.
  double bytes = 0;       ///< Of the inputs, constants and outputs, each taken once.
  double wide_operations = 0;  ///< Those of the stages whose elements have 64 bits.
};

/// `plain` is unscheduled and has no open sizes.
Work count_work(const Func& plain);

}  // namespace tw
