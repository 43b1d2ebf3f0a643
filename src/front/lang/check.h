// Names and types: all that can be checked before the sizes are known.
#pragma once

#include "front/lang/syntax.h"

namespace tw::lang {

/// Resolves the kernel's names and gives each term its type.
void check(KernelSyntax& kernel, const SourceText& text);

/// The type of floats that adapt and meet nothing: `f64` if the kernel names that type, else `f32`.
DType default_float(const KernelSyntax& kernel);

}  // namespace tw::lang
