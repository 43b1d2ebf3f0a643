// The parts of an export that are made when Tilewright itself is built, and carried within it.
#pragma once

#include <array>
#include <string_view>

#include "target/target.h"

namespace tw {

struct EmbeddedRuntime {
  std::string_view object;  ///< All of runtime/core.
  /// Empty shared libraries that bear the C library's names. Linking against them makes an export
  /// ask for the real ones, which the exporting machine need not have.
  std::array<std::string_view, 3> libc;  ///< With libpthread and libdl.
  std::string_view libm;
};

/// Throws an `Error` if Tilewright was built without a C compiler for that architecture.
EmbeddedRuntime embedded_runtime(Architecture architecture);

/// The text of the headers of those names in runtime/core/export.
std::string_view api_header();
std::string_view entries_header();
std::string_view call_entries_header();
std::string_view state_entries_header();

}  // namespace tw
