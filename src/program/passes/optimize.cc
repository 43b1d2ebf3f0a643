#include "program/passes/passes.h"
#include "program/verify.h"
#include "runtime/interruption.h"

namespace tw::program {

Program optimize(Program program, const Target& target, Arithmetic arithmetic,
                 GraphDecisions& decisions) {
  const auto take = [&](std::string_view pass, Program made) {
    program = after(pass, std::move(made));
    poll_interruption();
  };
  program = after("import", std::move(program));
  take("defer_checks", defer_checks(program));
  take("widen_intermediates", widen_intermediates(program));
  take("drop_unit_axes", drop_unit_axes(program));
  take("compose_views", compose_views(program));
  if (arithmetic != Arithmetic::strict) {
    take("fold_quantization", fold_quantization(program));
    take("delay_softmax_division", delay_softmax_division(program));
    take("fold_batch_norms", fold_batch_norms(program));
  }
  take("keep_weights_narrow", keep_weights_narrow(program, arithmetic));
  take("narrow_to_readers", narrow_to_readers(program));
  // Both leave maps that only transpose, for the readers to absorb.
  take("choose_layouts", compose_views(choose_layouts(program, target, decisions)));
  take("align_producers", compose_views(align_producers(program)));
  take("block_channels", block_channels(program, target, decisions));
  take("bound_weights", bound_weights(program, target));
  take("own_storage", own_storage(program));
  return program;
}

}  // namespace tw::program
