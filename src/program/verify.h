#pragma once

#include "program/program.h"

namespace tw::program {

/// Throws an `InternalError` unless the program is well formed: each tensor is defined before it is
/// read, each index is in scope, and the types are as "program/program.h" says.
void verify(const Program& program);

}  // namespace tw::program
