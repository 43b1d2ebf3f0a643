#include <cstdlib>

#include "ir/verify.h"
#include "program/passes/passes.h"
#include "program/print.h"
#include "program/verify.h"

namespace tw::program {

Program optimize(Program program, const Target& target, Arithmetic arithmetic) {
  static const bool dumping = std::getenv("TILEWRIGHT_DUMP") != nullptr;
  const auto after = [&](std::string_view pass, Program made) {
    program = std::move(made);
    if (dumping) fmt::print(stderr, "# after {}\n{}\n", pass, to_text(program));
    if (verification_enabled()) verify(program);
  };
  after("import", Program(program));
  after("defer_checks", defer_checks(program));
  after("widen_intermediates", widen_intermediates(program));
  after("drop_unit_axes", drop_unit_axes(program));
  after("compose_views", compose_views(program));
  if (arithmetic != Arithmetic::strict) {
    after("fold_quantization", fold_quantization(program));
    after("delay_softmax_division", delay_softmax_division(program));
    after("fold_batch_norms", fold_batch_norms(program));
  }
  // Both leave maps that only transpose, for the readers to absorb.
  after("choose_layouts", compose_views(choose_layouts(program, target)));
  after("align_producers", compose_views(align_producers(program)));
  after("own_storage", own_storage(program));
  return program;
}

}  // namespace tw::program
