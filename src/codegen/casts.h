#pragma once

#include "codegen/builder.h"

namespace tw::cpu {

/// What a `Cast` node means. It never calls a library.
Value emit_cast(DType type, Value a);

}  // namespace tw::cpu
