#include "program/passes/passes.h"

namespace tw::program {

Program optimize(Program graph, const Target& target, Arithmetic arithmetic) {
  graph = compose_views(drop_unit_axes(widen_intermediates(settle_checks(graph))));
  if (arithmetic != Arithmetic::strict)
    graph = fold_batch_norms(delay_softmax_division(fold_quantization(graph)));
  graph = compose_views(choose_layouts(graph, target));
  return own_storage(compose_views(align_producers(graph)));
}

}  // namespace tw::program
