// Which nodes are computed by one kernel.
#pragma once

#include <vector>

#include "program/rebuild.h"

namespace tw::program {

/// Nodes in order. Only the last is read from outside, so groups never depend on one another in a
/// circle, and can run in the order of their last nodes.
using Group = std::vector<Value>;

/// Puts every formula and update in a group:
///
/// - a contraction, with the maps before it (padding, casts) and after it (bias, activation, a
///   residual sum);
/// - two contractions of activations with the rows between them, as in attention;
/// - maps and reductions that lead to one result, as in a layer norm or a pool;
/// - a scan, a sort or an update by itself.
///
/// A group is wholly `folded` or not at all.
std::vector<Group> group_nodes(const Program& graph, PerValue<bool>& folded);

}  // namespace tw::program
