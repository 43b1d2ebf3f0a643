// Ways from one instance to the genes of another. Tile sizes, loop orders, compute locations,
// parallelism and unrolling are all decisions, so these serve for each of them, and for the
// decisions of a user's own space.
#pragma once

#include <vector>

#include "rules/instance.h"

namespace tw {

/// Draws one decision again by its weights, flattened, and never to the value that it has.
void redraw_decision(const Instance& parent, Genes& genes, Random& random);
/// Moves one decision to an adjacent option: the next tile size, the next loop.
void nudge_decision(const Instance& parent, Genes& genes, Random& random);
/// Hands one pinned decision back to the hardware model.
void release_decision(Genes& genes, Random& random);
/// Takes about half of what another instance pins.
void cross_over(const Instance& other, Genes& genes, Random& random);
/// Pins what `mutate_thread_binding` changes in the parent's trace. Returns whether it did.
bool rebind_threads(const Instance& parent, Genes& genes, Random& random);

/// Every way to change one decision, the likeliest first, for a local descent.
std::vector<Genes> neighbours(const Instance& centre);

}  // namespace tw
