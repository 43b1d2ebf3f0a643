// The part of an axis in which a block does anything. A scatter or a ragged reduction would
// otherwise be interpreted once for each element that it might touch.
#pragma once

#include <optional>
#include <vector>

#include "ir/stmt.h"

namespace tw::interp {

/// The values [first, end), as expressions of the block's axes. `first` is not negative.
struct LiveRange {
  Expr first;
  Expr end;
};

/// From the conditions that compare `axis` itself with what uses none of `unknown`, which has
/// `axis` in it. Nothing if there are none.
std::optional<LiveRange> live_range(const Block& block, const Var& axis,
                                    const std::vector<Var>& unknown);

}  // namespace tw::interp
