// Helper functions of CUDA text, around PTX's matrix instructions. Each is declared on first use,
// and its name is returned.
#pragma once

#include <string>
#include <string_view>

#include "codegen/gpu/writer.h"
#include "ir/stmt.h"

namespace tw::gpu::ptx {

/// NVRTC defines it where it compiles for `sm_90a`, the one architecture that has `wgmma`.
constexpr std::string_view kWarpgroupMacro = "__CUDA_ARCH_FEAT_SM90_ALL";

/// `"constraint"(name[0]), "constraint"(name[1]), ...`
std::string operands(std::string_view constraint, std::string_view name, int count);
/// `text` for that architecture, and `otherwise` for the rest.
std::string with_warpgroups(const std::string& text, const std::string& otherwise = "");

/// A union of `words` and `bytes`.
std::string chunk_type(Writer& out, int bytes);
/// From a pointer to an address in shared memory.
std::string shared_address(Writer& out);
/// It takes a pointer to registers, and such an address.
std::string matrix_load(Writer& out, int count, bool is_transposed);

// These take pointers to the result and to both operands.
std::string warp_product(Writer& out, std::string_view name, std::string_view instruction,
                         DType sum);
std::string warpgroup_product(Writer& out, const MatrixMultiply& product);

}  // namespace tw::gpu::ptx
