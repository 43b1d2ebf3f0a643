#include "target/target.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "target/team_cost.h"

namespace tw {
namespace {

std::string identity(const Gpu& gpu) {
  const std::string family =
      gpu.api == GpuApi::cuda ? fmt::format("cuda:sm_{}", gpu.capability) : "opencl";
  return fmt::format("{}{}{} {}x{}T shared={}K", family, gpu.name.empty() ? "" : " ", gpu.name,
                     gpu.multiprocessors, gpu.max_threads, gpu.shared_bytes >> 10);
}

}  // namespace

int64_t Target::team_l3_bytes() const { return l3_bytes * std::min(cache_domains, threads); }

Rates built_in_rates(const Target& target) {
  Rates rates;
  // `far_bandwidth` is a geometric mean of the third cache's and of memory's, which threads share.
  constexpr double kCoreBandwidth = 6;
  const double share = target.domain_bandwidth * target.cache_domains / target.threads;
  rates.far_bandwidth *= std::sqrt(std::min(share / kCoreBandwidth, 1.0));
  rates.team_cycles *= relative_team_cost(target.threads);
  return rates;
}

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
