#include "graph/passes/passes.h"

namespace tw::graph {

Graph optimize(Graph graph, const Target& target, bool strict) {
  graph = compose_views(drop_unit_axes(graph));
  if (!strict) graph = fold_scales(move_factors_out(fold_quantization(graph)));
  graph = compose_views(choose_layouts(graph, target));
  return own_storage(compose_views(align_producers(graph)));
}

}  // namespace tw::graph
