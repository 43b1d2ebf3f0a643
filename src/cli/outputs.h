// The files that `run` writes.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tilewright/program.h"

namespace tw::cli {

/// Throws an `Error` if `path` could not be written. Returns the file that it stands for.
std::filesystem::path check_writable(const std::string& path);

/// Throws an `Error` for what would stop the outputs from being written, as far as it can be seen
/// before the work is done. `paths` is from an output's name to its file.
void check_output_paths(const Program& program, const std::map<std::string, std::string>& paths);

}  // namespace tw::cli
