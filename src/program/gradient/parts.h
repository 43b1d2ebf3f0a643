// Cutting a formula into the parts whose gradients are worth tensors of their own.
#pragma once

#include <set>

#include "program/gradient/path.h"

namespace tw::program {

/// Whether `e` is a float that reads one of the tensors whose gradients are wanted.
bool is_active(const Expr& e, const std::set<Buffer>& active);

/// Whether it is a reduction that picks among its terms.
bool is_extreme(const Expr& e);

/// The op with a read in the place of each reduction, each large part, and each part that is the
/// same for many points. The gradient of the last is summed over those before it goes further.
/// The parts join `active` if they read one of it.
Op with_named_parts(PartNamer& namer, Op op, std::set<Buffer>& active);

}  // namespace tw::program
