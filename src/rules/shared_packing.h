// What several schedules of a kernel must agree on, to read one copy of its packed constants.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "rules/space.h"
#include "schedule/schedule.h"

namespace tw {

/// A copy of a tensor that is cut along `dimension` into panels of `width` elements.
struct Panel {
  size_t dimension = 0;
  int64_t width = 1;
  TW_FIELDS(dimension, width)
};

/// By the name of the tensor that a reduction reads or, before that, by `panel_key`.
using Panels = std::map<std::string, Panel>;

/// A constant may have a copy for each reader, as weights have for a product and for their sums.
inline std::string panel_key(const Buffer& source, const Buffer& result) {
  return source->name + " for " + result->name;
}

struct SharedPacking {
  std::string form;  ///< As `packed_form` gives it.
  // These lead the rules to that form.
  Panels panels;
  Pins decisions;  ///< All of the schedule's. `packing_pins` picks those that matter.
  TW_FIELDS(form, panels, decisions)
};

SharedPacking packing_of(const Schedule& schedule);

/// The definition and layout of each tensor that is computed once, from constants. It leaves out
/// their loops, so two functions with the same text hold the same values in the same places.
std::string packed_form(const Func& func);

}  // namespace tw
