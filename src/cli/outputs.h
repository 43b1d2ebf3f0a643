// The files that a command writes, checked before its work is done.
#pragma once

#include <map>
#include <string>

#include "support/protected_files.h"
#include "tilewright/program.h"

namespace tw::cli {

/// The inouts, and then the outputs.
std::vector<TensorInfo> written_by(const Program& program);

/// Throws an `Error` if `path` could not be written, or is one of `kept`.
void check_writable(const std::string& path, const ProtectedFiles& kept);

/// Throws an `Error` for what would stop the outputs of `run` from being written, as far as it can
/// be seen now. `paths` is from an output's name to its file.
void check_output_paths(const Program& program, const std::map<std::string, std::string>& paths,
                        const ProtectedFiles& kept);

/// A report is made from no program, so nothing tells which files are a model's weights. It
/// replaces only a page.
void check_report_path(const std::string& path, const ProtectedFiles& kept);

}  // namespace tw::cli
