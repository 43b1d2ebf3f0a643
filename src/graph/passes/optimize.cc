#include "graph/passes/passes.h"

namespace tw::graph {

Graph optimize(Graph graph, const Target& target, Arithmetic arithmetic) {
  graph = compose_views(drop_unit_axes(graph));
  if (arithmetic != Arithmetic::strict)
    graph = fold_scales(move_factors_out(fold_quantization(graph)));
  graph = compose_views(choose_layouts(graph, target));
  return own_storage(compose_views(align_producers(graph)));
}

}  // namespace tw::graph
