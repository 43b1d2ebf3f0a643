#pragma once

#include <filesystem>

namespace tw {

/// The program `tilewright-worker`: `$TILEWRIGHT_WORKER`, else the one that was built or installed
/// with the executable or extension module that holds this code. Throws an `Error` if there is
/// none.
std::filesystem::path find_worker();

}  // namespace tw
