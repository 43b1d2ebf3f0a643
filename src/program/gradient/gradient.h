// Reverse-mode differentiation, from program to program.
//
// From the last tensor to the first, each formula sends a *share* of its tensor's gradient to each
// element that it reads (`chain_rule.h`), and a tensor's gradient is the sum of the shares that it
// was sent (`adjoints.h`).
#pragma once

#include <string>
#include <vector>

#include "program/program.h"

namespace tw::program {

/// `d_NAME`, with as many `_` after it as set it apart from the names that are taken.
std::string gradient_name(const std::string& tensor, const std::vector<std::string>& taken);

/// Takes the kernel's inputs, and then `d_NAME` for each float output. Gives `d_NAME` for each
/// input in `wrt`. Throws an `Error` for what has no gradient.
Program gradient(const Program& kernel, const std::vector<std::string>& wrt);

}  // namespace tw::program
