// Definitions that read one another, and so make one scan of several tensors.
#pragma once

#include "front/lang/syntax.h"

namespace tw::lang {

/// Finds them, moves those of each scan together, and sets their `scan_size`. Refuses a definition
/// that cannot be part of a scan. Any other read of a later tensor is left for the checker.
void gather_joint_scans(KernelSyntax& kernel, const SourceText& text);

}  // namespace tw::lang
