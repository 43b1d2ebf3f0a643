#pragma once

#include <filesystem>

namespace tw {

/// The folder of the executable or shared object that holds this code, or empty if it is unknown.
std::filesystem::path own_folder() noexcept;

/// The program `tilewright-worker`: `$TILEWRIGHT_WORKER`, else the one that was built or installed
/// with the executable or extension module that holds this code. Throws an `Error` if there is
/// none.
std::filesystem::path find_worker();

}  // namespace tw
