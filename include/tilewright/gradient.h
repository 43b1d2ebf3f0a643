// The gradient of a kernel.
#pragma once

#include <string>
#include <vector>

#include "tilewright/program.h"

namespace tw {

/// The text of a kernel that takes the same inputs, and then `d_NAME` for each float output. It
/// gives `d_NAME` for each input in `wrt`. Throws an `Error` for what has no gradient.
std::string grad(const Program& kernel, const std::vector<std::string>& wrt);

}  // namespace tw
