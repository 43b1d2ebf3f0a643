// Tokens to syntax trees.
#pragma once

#include <vector>

#include "front/lang/syntax.h"

namespace tw::lang {

/// All the kernels of the text, of which there is at least one, with their names unresolved.
std::vector<KernelSyntax> parse_kernels(const SourceText& text);

}  // namespace tw::lang
