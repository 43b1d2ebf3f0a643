#pragma once

#include "ir/func.h"

namespace tw {

/// Throws an `InternalError` unless `func` is well formed: every variable and buffer is in scope
/// and bound once on its path, types and ranks agree, and blocks have the shape that `Block` asks.
void verify(const Func& func);

/// Whether every schedule step and lowering pass is to be verified. `TILEWRIGHT_VERIFY=1` sets it,
/// as the tests do.
bool verification_enabled();

}  // namespace tw
