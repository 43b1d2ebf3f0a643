// The rules of legality that concern the order of iterations. Almost any step could break them, so
// they are checked after each.
#pragma once

#include "analysis/legality.h"

namespace tw {

/// - A scan's steps run in order, and so do the terms of a scatter whose last write wins.
/// - Each element of an `inout` tensor's old value is read before it is overwritten.
/// - A sort keeps its two loops, and so does a ragged axis that no tensor limits.
std::optional<Violation> check_order(const Outline& outline);

}  // namespace tw
