// NumPy's .npy files.
#pragma once

#include <string>
#include <string_view>

#include "runtime/tensor.h"

namespace tw {

/// Reads any header version, byte order and axis order into a dense, row-major tensor. A file that
/// is damaged, or whose element type we lack, is an `Error` that starts with `name`.
Tensor parse_npy(std::string_view bytes, const std::string& name);

/// The bytes of a .npy file. Throws an `Error` for `bf16`, which NumPy lacks.
std::string encode_npy(const TensorView& tensor);

}  // namespace tw
