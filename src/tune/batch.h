#pragma once

#include <optional>
#include <span>
#include <vector>

#include "codegen/object.h"
#include "schedule/schedule.h"
#include "tune/fault.h"

namespace tw {

struct Built {
  ObjectCode code;
  std::optional<Fault> fault;
  bool internal = false;  ///< The fault is a bug of ours, and no mere refusal.
};

/// Lowers and compiles the schedules on all cores, while this thread polls.
std::vector<Built> build_all(std::span<const Schedule> schedules, const Poll& poll);

}  // namespace tw
