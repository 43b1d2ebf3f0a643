#pragma once

#include <cstdint>
#include <span>

#include "ir/func.h"

namespace tw {

/// The value of an extent, given one value for each of `sizes`. It allocates nothing, and throws
/// an `Error` if the arithmetic overflows.
int64_t evaluate_extent(const Expr& extent, std::span<const Size> sizes,
                        std::span<const int64_t> values);

}  // namespace tw
