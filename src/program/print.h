// A program as kernel text.
#pragma once

#include <string>

#include "program/program.h"

namespace tw::program {

/// A formula, as text that can stand anywhere in another.
std::string to_text(const Expr& formula);

/// The text of a kernel parses to the same program. Constants and views are not in the language,
/// and are only shown. Tensors and indices whose names clash get others.
std::string to_text(const Program& program);

}  // namespace tw::program
