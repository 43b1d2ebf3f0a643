// The C header of an exported library.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plan/plan.h"

namespace tw {

/// What each function's name begins with in the runtime, before exporting changes it.
constexpr std::string_view kUnnamedPrefix = "tw_export_";

/// What each function's name begins with in the library `name`, which may be any text: "tw_gemm_".
/// It is an identifier, and is neither a keyword nor a name of the C library's.
std::string function_prefix(std::string_view name);

/// It needs no other header of Tilewright's, and is valid C99 and C++ whatever the plan's names.
/// `plans` are one program's, for each target of the library.
std::string c_header(const std::vector<const Plan*>& plans, std::string_view prefix);
/// Whether `c_header`, in this release or an earlier one, wrote the file that begins with `start`.
bool is_c_header(std::string_view start);

}  // namespace tw
