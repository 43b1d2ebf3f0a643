// Which stages of one kernel take its time.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "api/build.h"

namespace tw {

struct StageShare {
  std::string
      name;  ///< As in the scheduled loops, where a schedule may have added or inlined some.
  double share = 0;  ///< Of the time of a call.
};

/// Of a user's own kernel on a processor, in the order that the stages run; for any other build,
/// nothing. It takes about `seconds`, and overwrites the outputs among `tensors`, which has every
/// parameter by name.
///
/// Stages may share loops at any depth, so no clock could stand between them. Instead the kernel is
/// compiled with a switch that stops after any stage, and each is charged what it adds.
std::vector<StageShare> stage_shares(const Build& build,
                                     const std::map<std::string, Tensor>& tensors,
                                     const SizeValues& sizes, double seconds);

}  // namespace tw
