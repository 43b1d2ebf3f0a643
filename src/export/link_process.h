// Links in a process of its own. The linker keeps global state, takes over signals and frees
// nothing.
#pragma once

#include <string>
#include <vector>

namespace tw {

/// Runs `ld.lld FLAG... FILE...`, where each of `files` is the bytes of one, and gives the bytes of
/// its output. Nothing touches a disk, so an interruption leaves nothing behind. Throws an `Error`
/// if it fails.
std::string link_files(const std::vector<std::string>& flags, std::vector<std::string> files);

}  // namespace tw
