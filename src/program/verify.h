#pragma once

#include <string_view>

#include "program/program.h"

namespace tw::program {

/// Throws an `InternalError` unless the program is well formed: each tensor is defined before it is
/// read, each index is in scope, and the types are as "program/program.h" says.
void verify(const Program& program);

/// Returns what a pass has made. `TILEWRIGHT_DUMP=1` prints it, and `TILEWRIGHT_VERIFY=1` verifies
/// it.
Program after(std::string_view pass, Program made);

}  // namespace tw::program
