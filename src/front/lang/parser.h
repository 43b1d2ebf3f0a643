// Tokens to syntax trees.
#pragma once

#include <vector>

#include "front/lang/syntax.h"

namespace tw::lang {

struct FileSyntax {
  std::vector<KernelSyntax> kernels;  ///< At least one, with their names unresolved.
  std::vector<Helper> helpers;        ///< Those outside the kernels.
};

FileSyntax parse_file(const SourceText& text);

}  // namespace tw::lang
