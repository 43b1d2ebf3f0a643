// Finding stages that can go through the same large tensors together, though no one of them reads
// all the others: the row sums and the column sums of a matrix, or the gradients of a layer.
#pragma once

#include <vector>

#include "rules/cpu/row_group.h"

namespace tw {

struct SharedPass {
  RowGroup group;
  bool pays;  ///< Whether it is expected to be faster, or is needed to bound the memory.
};

/// Groups with several results among the stages that are not `taken`, which save traffic over those
/// that `grow_row_group` would form. No stage is in two.
std::vector<SharedPass> find_shared_passes(const StageGraph& graph, const Target& target,
                                           std::vector<bool> taken);

/// The graph as one tile of `group` sees it: the members have the tile's extents, and the results
/// are pinned.
StageGraph graph_of_tile(const StageGraph& graph, const RowGroup& group, int64_t rows);

/// Groups among the members of `group`, along an axis that `tile` has whole.
std::vector<SharedPass> find_passes_in_tile(const StageGraph& tile, const Target& target,
                                            const RowGroup& group);

}  // namespace tw
