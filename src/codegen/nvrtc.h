// CUDA C++ to what the driver loads, through NVRTC, which is opened when first needed.
#pragma once

#include <filesystem>
#include <string>

namespace tw {

/// Adds a folder of Python's packages to those that NVRTC is sought in.
void add_python_site(std::filesystem::path folder);

// These throw an `Error` if NVRTC is missing or fails. They are safe from many threads.

/// An image for `tw_gpu_load`: a cubin and PTX for `capability`, and a cubin for each other kind of
/// GPU on this machine that has the text's instructions.
std::string compile_cuda(const std::string& text, int capability);
std::string compile_to_ptx(const std::string& text, int capability);

/// The library that is used for it.
std::filesystem::path nvrtc_path(int capability);
/// All besides its arguments that the result of `compile_cuda` depends on.
std::string nvrtc_identity(int capability);

}  // namespace tw
