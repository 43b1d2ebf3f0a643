#include "program/passes/passes.h"
#include "program/verify.h"

namespace tw::program {

Program optimize(Program program, const Target& target, Arithmetic arithmetic) {
  program = after("import", std::move(program));
  program = after("defer_checks", defer_checks(program));
  program = after("widen_intermediates", widen_intermediates(program));
  program = after("drop_unit_axes", drop_unit_axes(program));
  program = after("compose_views", compose_views(program));
  if (arithmetic != Arithmetic::strict) {
    program = after("fold_quantization", fold_quantization(program));
    program = after("delay_softmax_division", delay_softmax_division(program));
    program = after("fold_batch_norms", fold_batch_norms(program));
  }
  // Both leave maps that only transpose, for the readers to absorb.
  program = after("choose_layouts", compose_views(choose_layouts(program, target)));
  program = after("align_producers", compose_views(align_producers(program)));
  program = after("bound_weights", bound_weights(program, target));
  program = after("own_storage", own_storage(program));
  return program;
}

}  // namespace tw::program
