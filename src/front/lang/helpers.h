// Calls of helpers, replaced by their bodies.
#pragma once

#include "front/lang/syntax.h"

namespace tw::lang {

/// Each call becomes a `where` that names its arguments, so the result grows only with the number
/// of calls. In any `where`, each value then comes after those that it uses.
///
///   def square(v) = v * v;  square(x[i] + 1)    =>    (v'1 * v'1 where v'1 = x[i] + 1)
///
/// `text` is told of each call. Refuses recursion, and a result that is too large.
void expand_helpers(KernelSyntax& kernel, SourceText& text);

}  // namespace tw::lang
