// Types and leading axes that a kernel leaves to its arguments.
#pragma once

#include <cstddef>
#include <string>

#include "front/lang/syntax.h"

namespace tw::lang {

/// Refuses those whose names or defaults make no sense.
void check_open_types(const KernelSyntax& kernel, const SourceText& text);

bool admits(const TypeDeclaration& open, DType type);
/// "a float".
std::string described(const TypeDeclaration& open);
/// Writes `type` in the place of the open type of that name.
void bind_type(KernelSyntax& kernel, const std::string& name, DType type);

bool has_leading_axes(const TensorDeclaration& tensor);
bool has_leading_axes(const KernelSyntax& kernel);
/// Writes the sizes "B0", "B1", ... or the indices "b0", "b1", ... in the place of each `...`.
/// Where the kernel has such a name, they are "B_0" and "b_0".
void bind_leading_axes(KernelSyntax& kernel, size_t count, const SourceText& text);

}  // namespace tw::lang
