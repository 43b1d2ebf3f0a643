// Ways from one point to the pins of another. Tile sizes, loop orders, compute locations,
// parallelism and unrolling are all decisions, so these serve for each of them, and for the
// decisions of a user's own space.
#pragma once

#include <optional>
#include <vector>

#include "rules/space.h"

namespace tw {

/// Draws one decision again by its weights, flattened, and never to the value that it has.
void redraw_decision(const SpacePoint& parent, Pins& pins, Random& random);
/// Moves one decision to an adjacent option: the next tile size, the next loop.
void nudge_decision(const SpacePoint& parent, Pins& pins, Random& random);
/// Gives one decision any of its options, whatever their weights.
void leap(const SpacePoint& parent, Pins& pins, Random& random);
/// Hands one pinned decision back to the hardware model.
void release_decision(Pins& pins, Random& random);
/// Takes about half of what another point pins.
void cross_over(const SpacePoint& other, Pins& pins, Random& random);
/// Pins what `mutate_thread_binding` changes in the parent's trace.
void rebind_threads(const Trace& parent, Pins& pins, Random& random);

/// Every way to change one decision, the likeliest first, for a local descent.
std::vector<Pins> neighbours(const SpacePoint& centre);

/// Finds the categorical samples that size a split whose inner loop is bound to any thread axis,
/// picks one of them evenly, and draws it again by the weights of its other values.
///
/// The new trace ends where postprocessing begins, since those steps depend on the old sizes.
/// Nothing if there is no such sample, or the one that is picked has no other value with weight.
std::optional<Trace> mutate_thread_binding(const Trace& trace, Random& random);

}  // namespace tw
