// Random schedules for a GPU.
#pragma once

#include "differential/drawer.h"

namespace tw::differential {

/// Goes through the stages from the last, and makes each a launch or moves it into one.
void draw_launches(Drawer& drawer);

/// Gives each nest that still has no bound loop a block of one thread, and each tensor that
/// outlives a launch the scope for that.
void bind_the_rest(Drawer& drawer);

}  // namespace tw::differential
