#pragma once

#include "ir/expr.h"

namespace tw {

/// `exp(x)` as a power of two that is 0 where it would be subnormal, which a GPU has an instruction
/// for. Beside a weight of 1, it errs no more than the rounding of `x` does.
Expr flushed_exponential(const Expr& x);
/// The power's exponent, if `choice` is such an exponential; else empty.
Expr flushed_exponent(const Select& choice);

}  // namespace tw
