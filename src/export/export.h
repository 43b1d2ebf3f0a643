// A plan as a library that needs nothing but the C library.
#pragma once

#include <filesystem>
#include <vector>

#include "plan/loaded_plan.h"
#include "support/protected_files.h"

namespace tw {

/// Gives where the C header of an export to `path` goes: "name.h" beside "libname.so". Throws an
/// `Error` unless `path` ends in ".so", ".a" or ".o", or if the export would replace one of `kept`,
/// or a header that is not an export's.
std::filesystem::path check_export(const std::filesystem::path& path, const ProtectedFiles& kept);

/// Writes a shared library, a static archive or an object, as `path` ends, and its header. It
/// writes both or, with an `Error`, changes neither. Returns the header's path.
std::filesystem::path export_plan(const LoadedPlan& plan, const std::filesystem::path& path,
                                  const ProtectedFiles& kept = {});

/// The same for one program on several processors of one architecture. The library runs the first
/// that it can. It holds equal constants once, and packs them when it is created.
std::filesystem::path export_plans(const std::vector<Plan>& plans,
                                   const std::filesystem::path& path,
                                   const ProtectedFiles& kept = {});

/// Whether code for `a` is taken to be the faster where both can run: it has the wider vectors, or
/// else more sets of instructions.
bool is_preferred(const Target& a, const Target& b);

}  // namespace tw
