// Descriptions of processors: this machine's, and those that LLVM knows by name.
#pragma once

#include <string>
#include <vector>

#include "target/target.h"

namespace tw {

/// This machine. With no number of threads, it takes all that the process may use.
Target host_target(int threads = 0);

/// The plainest processor of this machine's architecture. A GPU's host code is compiled for it.
Target baseline_target();

/// The x86-64 or AArch64 processor of that name in LLVM. Throws an `Error` if there is none.
Target named_target(const std::string& cpu, int threads = 0);

/// The sets of instructions that code for `target` may use, by LLVM's names. A system may refuse
/// the tile registers of a processor that has them, and LLVM never picks those, so they can be left
/// out.
std::vector<std::string> enabled_features(const Target& target, bool with_tiles = true);

/// Why this machine cannot run such code, or nothing if it can.
std::string obstacle_to(const Target& target, bool with_tiles = true);

}  // namespace tw
