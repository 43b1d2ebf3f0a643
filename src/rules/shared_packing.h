// What several schedules of a kernel must agree on, to read one copy of its packed constants.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "rules/panels.h"
#include "schedule/schedule.h"

namespace tw {

struct SharedPacking {
  std::string form;  ///< As `packed_form` gives it.
  // These lead the rules to that form.
  Panels panels;
  std::map<std::string, std::vector<int64_t>> rewrites;  ///< Decisions, by label.
};

SharedPacking packing_of(const Schedule& schedule);

/// The definition and layout of each tensor that is computed once, from constants. It leaves out
/// their loops, so two functions with the same text hold the same values in the same places.
std::string packed_form(const Func& func);

}  // namespace tw
