// Reading and writing whole files.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tw {

/// Throws an `Error` that names the path and the cause.
std::string read_file(const std::string& path);

/// Up to `count` bytes from the start of a regular file. Empty for anything else.
std::string start_of_file(const std::filesystem::path& path, size_t count);

/// Writes all the files or, with an `Error`, changes none: each goes to a temporary beside it, and
/// these are renamed once all are written. A symbolic link is followed, and a replaced file keeps
/// its permissions. A pipe or a device (/dev/stdout) is written in place, just before the renames.
void write_files(const std::vector<std::pair<std::string, std::string>>& path_and_bytes);

/// A file's bytes, one piece after another.
using Pieces = std::vector<std::string_view>;
/// As `write_files`, for files that are too large to put together in memory.
void write_files_in_pieces(const std::vector<std::pair<std::string, Pieces>>& path_and_pieces);

}  // namespace tw
