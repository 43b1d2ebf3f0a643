// How a reducing store becomes a plain one, on every target.
#pragma once

#include "ir/stmt.h"

namespace tw {

/// Spells out the store's reducer. Only here, and in `expand_reduction`, is a multiply fused with
/// an add: a product that is a term of a sum joins it unrounded. Any other expression is rounded as
/// written, so it has one value wherever it is computed.
///
///   y += a * b if c else 0    =>    y = mul_add(a, b, y) if c else y
Store without_reducer(Store store);

}  // namespace tw
