// Which softmaxes gain from being taken in blocks, on any target.
#pragma once

#include "analysis/cascade.h"
#include "target/target.h"

namespace tw {

/// Whether the sums are all that needs the extreme at each term. If not, as where the softmax
/// itself is a result, its exponentials would be computed twice.
bool is_closed(const Outline& outline, const Cascade& cascade, const Target& target);

}  // namespace tw
