// The rule that computes several stages together, a tile of rows at a time, so that what passes
// between them stays in cache: softmax, normalisation, attention, pipelines of stencils.
#pragma once

#include <map>
#include <vector>

#include "rules/stage_graph.h"

namespace tw {

/// How a tile of one of the last stage's axes reaches an earlier stage.
struct Reach {
  size_t axis;       ///< The earlier stage's own.
  double scale = 1;  ///< Its extent is about `scale * tile + halo`.
  double halo = 0;
};

/// A stage, and producers of it whose work divides along some of its axes.
struct RowGroup {
  size_t root;
  /// The root's axes along which every member divides.
  std::vector<size_t> axes;
  /// Each member, the root included, and the reach of the root's axes in it.
  std::map<size_t, std::map<size_t, Reach>> members;
};

/// Takes in all that it can of the stages that are not `taken`. Contractions join only if asked.
RowGroup grow_row_group(const StageGraph& graph, const Target& target, size_t root,
                        const std::vector<bool>& taken, bool with_contractions);

/// Whether the group's contractions would still reuse their operands well, a tile at a time.
bool contractions_fit(const StageGraph& graph, const Target& target, const RowGroup& group);

void schedule_rows(Script& script, const StageGraph& graph, const RowGroup& group);

}  // namespace tw
