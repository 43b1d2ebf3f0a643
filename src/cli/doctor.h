#pragma once

#include "cli/arguments.h"

namespace tw::cli {

/// `tilewright doctor`. What is missing or broken is a finding, not an error.
void describe_machine(const Arguments& args);

}  // namespace tw::cli
