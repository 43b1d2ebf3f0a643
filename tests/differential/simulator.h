// Runs lowered GPU code as a device would, and minds all that a device lets pass.
#pragma once

#include <span>

#include "ir/func.h"
#include "target/gpu.h"
#include "tilewright/tensor.h"

namespace tw::differential {

/// Runs `prepare` and then `run`, on one tensor for each of the kernel's own parameters. Returns
/// how many rows of `ldmatrix` were in the banks of another.
///
/// A failed `CheckedIndex` is an `Error`. It is an `InternalError` if threads race, or not all
/// reach a barrier or an operation of their warp; if an access is out of bounds or misaligned; if a
/// value that was never written decides anything, or reaches the device's memory; if a copy is read
/// while in flight; or if a launch is beyond the device's limits.
int64_t simulate(const LoweredKernel& module, const Gpu& gpu, std::span<const TensorView> tensors,
                 std::span<const int64_t> sizes);

}  // namespace tw::differential
