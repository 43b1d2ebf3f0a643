// Descriptions of processors: this machine's, and those that LLVM knows by name.
#pragma once

#include <string>
#include <vector>

#include "target/target.h"

namespace tw {

/// This machine. With no number of threads, it takes all that the process may use.
Target host_target(int threads = 0);

/// The x86-64 or AArch64 processor of that name in LLVM. Throws an `Error` if there is none.
Target named_target(const std::string& cpu, int threads = 0);

/// What this machine lacks to run code for `target`: an architecture, or sets of instructions.
std::vector<std::string> missing_features(const Target& target);

}  // namespace tw
