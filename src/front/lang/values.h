// Named values, replaced by their expressions or by intermediates.
#pragma once

#include "front/lang/syntax.h"

namespace tw::lang {

/// Leaves no `where` and no marked name in a checked kernel, which then has to be checked again.
///
/// A short value is copied to each of its uses, where code generation finds the copies equal. One
/// that is long or has a reduction, and is used twice, becomes an intermediate over its indices.
///
///   y[i, j] = (x[i, j] - m) / m where m = max(x[i, k] for k < N);
///   =>  m[i < M] = max(x[i, k] for k < N);  y[i, j] = (x[i, j] - m[i]) / m[i];
void write_out_values(KernelSyntax& kernel, const SourceText& text);

}  // namespace tw::lang
