// A kernel as text, at each stage of its compilation.
#pragma once

#include <string>
#include <string_view>

#include "api/build.h"

namespace tw {

/// Throws an `Error` that lists the stages if there is none of that name. So do the others.
void check_stage(std::string_view stage);

/// A node's name may hold anything, and must not end the comment that it stands in.
std::string on_one_line(std::string label);
/// For a model, the text of each distinct kernel under a comment with its label.
std::string stage_text(const Build& build, std::string_view stage);
/// The text for what the options settle, with no code made. A kernel's "fused" and "ir" can do
/// without some sizes.
std::string stage_text(const Compilation& compilation, std::string_view stage);

}  // namespace tw
