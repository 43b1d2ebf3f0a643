#include "tilewright/intrinsic.h"

#include "codegen/intrinsic_trial.h"
#include "runtime/safe_points.h"
#include "schedule/intrinsics.h"

namespace tw::experimental {

std::string register_intrinsic(const IntrinsicDefinition& definition) {
  const CompilerSection section;
  const Intrinsic intrinsic = with_emission_checked(parse_intrinsic(
      {definition.description, definition.llvm, definition.features, definition.cost}));
  tw::register_intrinsic(intrinsic);
  return intrinsic.name;
}

}  // namespace tw::experimental
