// CUDA C++ to what the driver loads, through NVRTC, which is opened when first needed.
#pragma once

#include <filesystem>
#include <string>

namespace tw {

/// Adds a place to look for NVRTC, such as a Python package's. It is `$TILEWRIGHT_NVRTC` if that is
/// set, else the newest that the driver suits among the loader's, these, and the toolkit's.
void add_nvrtc_folder(std::filesystem::path folder);

// These throw an `Error` if NVRTC is missing or fails. They are safe from many threads.

/// Code for this machine's GPU if that is of `capability` or newer, else for `capability`. It is a
/// cubin, or PTX where the GPU is newer than NVRTC.
std::string compile_cuda(const std::string& text, int capability);
std::string compile_to_ptx(const std::string& text, int capability);

/// The library that is used.
std::filesystem::path nvrtc_path();
/// All besides its arguments that the result of `compile_cuda` depends on.
std::string nvrtc_identity();

}  // namespace tw
