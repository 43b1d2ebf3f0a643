// Lowered modules to machine code.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/func.h"
#include "target/target.h"

namespace tw {

/// What it takes to launch a `DeviceFunc`.
struct DeviceEntry {
  std::string name;
  std::vector<int64_t> block;
  int64_t shared_bytes = 0;
  int32_t buffers = 0;
  int32_t sizes = 0;
  bool checked = false;  ///< It may note a failed check.
  TW_FIELDS(name, block, shared_bytes, buffers, sizes, checked)
};

/// All that is needed to run a module, with no IR in it.
struct ObjectCode {
  /// A position-independent ELF object with the `tw_entry` functions `tw_prepare` and `tw_run`.
  std::string bytes;
  std::vector<int64_t> packed_bytes;  ///< The size of each packed parameter, in order.
  std::vector<std::string> checks;    ///< Status n stands for the message `checks[n - 1]`.
  /// For a GPU, `bytes` is only the host's part, and launches these, as `tw_gpu_load` takes them.
  std::string device_image;
  std::vector<DeviceEntry> device_entries;
  bool uses_tile_registers = false;
  TW_FIELDS(bytes, packed_bytes, checks, device_image, device_entries, uses_tile_registers)
};

// These are safe to call from several threads at once.
ObjectCode emit_object(const LoweredKernel& module, const Target& target);
/// LLVM's IR, after its passes. For a GPU it is the host's part.
std::string emit_llvm(const LoweredKernel& module, const Target& target);
/// For CUDA it is PTX. Throws an `Error` for OpenCL, whose driver keeps its own.
std::string emit_assembly(const LoweredKernel& module, const Target& target);

}  // namespace tw
