#pragma once

#include "rules/script.h"

namespace tw {

/// Lets each 3 x 3 convolution with constant weights be direct or one of Winograd's forms, so that
/// a search races them. Under `strict` it does nothing, and tiles of 4 need `approximate`.
void rewrite_convolutions(Script& script);

}  // namespace tw
