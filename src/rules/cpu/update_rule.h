// The rule for several tensors that are updated together, as an optimizer's are.
#pragma once

#include <vector>

#include "rules/stage_graph.h"

namespace tw {

/// The elementwise stages, up to `last` and not `taken`, that follow one another and can change
/// their parameters in one pass. Empty unless there are several, and one is an `inout`.
std::vector<size_t> updates_ending_at(const Func& func, const StageGraph& graph, size_t last,
                                      const std::vector<bool>& taken);

/// Computes them all for one vector before the next, so that each tensor passes through memory
/// once.
void schedule_updates(Script& script, const StageGraph& graph, const std::vector<size_t>& updates);

}  // namespace tw
