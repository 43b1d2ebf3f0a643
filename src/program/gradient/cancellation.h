// The maximum that a softmax subtracts has no effect on its result, and so needs no gradient.
#pragma once

#include "program/program.h"

namespace tw::program {

/// Whether the outputs are sure to stay the same if any amount is added to each element.
bool cancels_out(const Program& program, const Buffer& tensor);

}  // namespace tw::program
