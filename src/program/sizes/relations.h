// What it takes to make a condition on a model's sizes true.
#pragma once

#include "program/sizes/extents.h"

namespace tw::program {

/// Shrinks the space to the sizes at which a comparison holds, and has every call check that its
/// own are among them. Returns false if there are none.
///
///   total == past + new               =>  `total` is no longer a size of its own
///   2 * (height // 2) == height       =>  `height` is twice a new size
///   min(length, 512) == length        =>  the range of `length` ends at 512
///
/// What has no such solution is only checked, and the kernels then check their indices. Within a
/// branch or a loop, or with a size from data, the check is made as the call runs.
bool impose(const Expr& comparison, const Extents& extents, SizeSpace& space);

}  // namespace tw::program
