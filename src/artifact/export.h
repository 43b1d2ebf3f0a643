// A plan as a library that needs nothing but the C library.
#pragma once

#include <filesystem>

#include "artifact/loaded_plan.h"

namespace tw {

/// Throws an `Error` unless `path` ends in ".so", ".a" or ".o" and leaves a name for the library.
void check_export_path(const std::filesystem::path& path);

/// Writes a shared library, a static archive or an object, as `path` ends. Its C header goes beside
/// it: "name.h" for "libname.so". It writes both files or, with an `Error`, changes neither.
/// Returns the header's path.
std::filesystem::path export_plan(const LoadedPlan& plan, const std::filesystem::path& path);

}  // namespace tw
