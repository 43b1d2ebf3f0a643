#pragma once

#include "ir/intrinsic.h"

namespace tw {

/// Makes sure that LLVM can compile a user's intrinsic for any target with its features, and
/// throws an `Error` if not. One that suits only one architecture gets a feature that says so.
Intrinsic with_emission_checked(Intrinsic intrinsic);

}  // namespace tw
