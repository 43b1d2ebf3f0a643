// The compile cache: what one process has compiled, on disk for the next.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "support/function_ref.h"
#include "target/target.h"

namespace tw {

/// Empty if there is nowhere to put it.
std::filesystem::path cache_folder();

/// What `make` gives, or gave before. `key` is any bytes that settle that, given the build of the
/// compiler, which is added here. An entry that is damaged is a miss, and one that cannot be
/// written is dropped. Safe from many threads and processes.
std::string cached(std::string_view key, FunctionRef<std::string()> make);

/// All of a target that code depends on, as a part of a key. For CUDA it names NVRTC's version.
std::string cache_key(const Target& target);

}  // namespace tw
