#pragma once

#include "ir/func.h"

namespace tw {

/// Throws an `InternalError` unless `func` is well formed: every variable and buffer is in scope
/// and bound once on its path, types and ranks agree, and blocks have the shape that `Block` asks.
void verify(const Func& func);
/// The same; and whatever all threads of a warp or block must do together is under no condition
/// and in no loop on which they may disagree.
void verify(const DeviceFunc& kernel);

/// Whether every schedule step and lowering pass is to be verified. `TILEWRIGHT_VERIFY=1` sets it,
/// as the tests do.
bool verification_enabled();

}  // namespace tw
