// What the compiler knows about a GPU, or any other device that OpenCL drives.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "support/dtype.h"
#include "support/fields.h"

namespace tw {

enum class GpuApi : uint8_t { opencl, cuda };

/// The defaults describe an OpenCL device that is not at hand: limits that any GPU of the last ten
/// years meets. A runtime overwrites what its device reports.
struct Gpu {
  GpuApi api = GpuApi::opencl;
  std::string name;    ///< The device's own. Empty for a built-in description.
  int capability = 0;  ///< CUDA's compute capability: 90 for `sm_90`. 0 under OpenCL.

  // What a launch may ask for. Arrays are in the order x, y, z.
  int64_t max_threads = 256;  ///< In one block.
  std::array<int64_t, 3> max_block = {256, 256, 64};
  std::array<int64_t, 3> max_grid = {INT32_MAX, INT32_MAX, INT32_MAX};  ///< In blocks.
  /// For one block. Past 48 KiB, a CUDA function has to opt in.
  int64_t shared_bytes = int64_t{32} << 10;

  // What a schedule should fill.
  int warp_size = 32;  ///< Under OpenCL only a hint: its threads never move in step.
  int multiprocessors = 32;
  int64_t multiprocessor_threads = 2048;
  int64_t multiprocessor_registers = 65536;  ///< Of 32 bits.
  int64_t multiprocessor_shared_bytes = int64_t{64} << 10;

  bool has_f64 = true;
  TW_FIELDS(api, name, capability, max_threads, max_block, max_grid, shared_bytes, warp_size,
            multiprocessors, multiprocessor_threads, multiprocessor_registers,
            multiprocessor_shared_bytes, has_f64)

  /// Whether a kernel may hold values of that type. Narrow floats are storage, which all have.
  bool supports(DType type) const { return type != DType::f64 || has_f64; }
  bool has_shuffles() const { return api == GpuApi::cuda; }
  /// `cp.async`, and `mma.sync` on 16 x 8 tiles of `f16`, `bf16` and 8-bit integers.
  bool has_tensor_cores() const { return capability >= 80; }
  /// `wgmma`. Other devices with tensor cores run its intrinsics with `mma.sync`.
  bool has_warpgroups() const { return capability == 90; }
};

/// The most that one thread loads or stores at once.
constexpr int kGpuVectorBytes = 16;

/// The largest common device of a compute capability: an A100 for 80, an H100 for 90. One that is
/// not listed gets limits that all share. Throws an `Error` for one that is too old or malformed.
Gpu cuda_gpu(int capability);

}  // namespace tw
