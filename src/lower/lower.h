// From a scheduled function to what code generation takes.
#pragma once

#include "ir/func.h"
#include "target/target.h"

namespace tw {

/// In the result there are no blocks and no unplaced intermediates, every buffer has one dimension,
/// vectors are explicit, no store has a reducer, every loop is serial or is the parallel loop of a
/// `Team`, and each `Context` is the value of a `Let`. A buffer on the stack has a constant size.
///
/// Throws an `Error` if the schedule asks for an unreasonable amount of code.
/// With `TILEWRIGHT_DUMP=1`, prints the IR after each pass that changed it.
Module lower(Func func, const Target& target);

/// Only gives each intermediate an `Allocate` where lowering would, so that the interpreter sees
/// which are private to an iteration.
Func place_buffers(Func func);

}  // namespace tw
