// From lowered device functions to the text that a GPU's own compiler takes.
#pragma once

#include <string>
#include <vector>

#include "ir/func.h"
#include "target/gpu.h"

namespace tw {

struct DeviceSource {
  std::string text;
  std::vector<std::string> checks;  ///< Status n stands for the message `checks[n - 1]`.
};

/// OpenCL C 1.2 or CUDA C++, as `gpu.api` says. It includes no header and needs no option, and must
/// not be given fast math.
///
/// Each of the module's kernels is an entry of the same name. Its arguments are the buffers, which
/// start at multiples of 16 bytes; the sizes, as 64-bit integers; and only if it has a
/// `CheckedIndex`, the address of a 32-bit status that starts at 0. Under CUDA, the launch gives it
/// its shared memory.
///
/// Throws an `Error` if the kernels use a type that the device lacks.
DeviceSource emit_device_source(const LoweredKernel& module, const Gpu& gpu);

}  // namespace tw
