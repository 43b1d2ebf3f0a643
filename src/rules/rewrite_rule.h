// The rule that brings a kernel to its fastest spelling, before any loop is changed.
#pragma once

#include <cstdint>
#include <string>

#include "rules/script.h"

namespace tw {

/// Whether the step `rewrite` would be accepted now.
bool can_rewrite(Script& script, const std::string& name, int64_t size = 0);

/// Offers each rewrite that suits the kernel.
void rewrite_program(Script& script);

}  // namespace tw
