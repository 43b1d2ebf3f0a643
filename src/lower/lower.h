// From a scheduled function to what code generation takes.
#pragma once

#include "ir/func.h"
#include "target/target.h"

namespace tw {

/// In the result there are no blocks and no unplaced intermediates, every buffer has one dimension,
/// vectors are explicit, no store has a reducer, every loop is serial or is the parallel loop of a
/// `Team`, and each `Context` is the value of a `Let`. A buffer on the stack has a constant size.
///
/// For a GPU, each statement of the top level becomes a launch, as `LoweredKernel` and `DeviceFunc`
/// say, and scratch buffers start at multiples of 4096 bytes.
///
/// Throws an `Error` if the schedule asks for an unreasonable amount of code, or does not suit the
/// target: a nest with no bound loop on a GPU, or a launch beyond the device's limits.
/// With `TILEWRIGHT_DUMP=1`, prints the IR after each pass that changed it.
LoweredKernel lower(Func func, const Target& target);
/// The same. Adds to `unused` each intrinsic of which a tensorized nest stayed plain code.
LoweredKernel lower(Func func, const Target& target, std::vector<std::string>& unused);

/// Only gives each intermediate an `Allocate` where lowering would, so that the interpreter sees
/// which are private to an iteration.
Func place_buffers(Func func);

}  // namespace tw
