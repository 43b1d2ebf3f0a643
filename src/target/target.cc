#include "target/target.h"

#include <fmt/core.h>

#include <utility>

namespace tw {
namespace {

std::string identity(const Gpu& gpu) {
  const std::string family =
      gpu.api == GpuApi::cuda ? fmt::format("cuda:sm_{}", gpu.capability) : "opencl";
  return fmt::format("{}{}{} {}x{}T shared={}K", family, gpu.name.empty() ? "" : " ", gpu.name,
                     gpu.multiprocessors, gpu.max_threads, gpu.shared_bytes >> 10);
}

}  // namespace

Target gpu_target(Gpu gpu) { return {.vector_bytes = kGpuVectorBytes, .gpu = std::move(gpu)}; }

bool has_feature(const Target& target, std::string_view feature) {
  return fmt::format(",{},", target.features).find(fmt::format(",+{},", feature)) !=
         std::string::npos;
}

std::string identity(const Target& target) {
  if (target.gpu) return identity(*target.gpu);
  return fmt::format("cpu:{} {}x{}B L1={}K L2={}K", target.cpu, target.vector_registers,
                     target.vector_bytes, target.l1_bytes >> 10, target.l2_bytes >> 10);
}

}  // namespace tw
