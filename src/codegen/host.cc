#include "codegen/host.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "runtime/core/core.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

/// The bytes of the first processor's data cache at `level`, or 0 if the system does not say.
int64_t cache_bytes_from_sysfs(int level) {
  for (int index = 0;; ++index) {
    const std::string folder = fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/", index);
    int found_level = 0;
    if (!(std::ifstream(folder + "level") >> found_level)) return 0;
    std::string type;
    std::ifstream(folder + "type") >> type;
    if (found_level != level || type == "Instruction") continue;
    int64_t size = 0;
    char unit = 0;
    std::ifstream(folder + "size") >> size >> unit;
    return unit == 'M' ? size << 20 : unit == 'K' ? size << 10 : size;
  }
}

int64_t cache_bytes(int level, int sysconf_name, int64_t fallback) {
  int64_t bytes = cache_bytes_from_sysfs(level);
  if (bytes <= 0) bytes = sysconf(sysconf_name);
  return bytes > 0 ? bytes : fallback;
}

void describe_vector_unit(Target& target, const llvm::StringMap<bool>& features) {
  if (target.architecture == Architecture::aarch64) {
    target.vector_bytes = 16;
    target.vector_registers = 32;
    const bool wide = target.cpu.starts_with("neoverse-v") || target.cpu.starts_with("apple-") ||
                      target.cpu.starts_with("cortex-x");
    target.fma_units = wide ? 4 : 2;
    target.load_units = wide ? 3 : 2;
    return;
  }
  target.has_fma = features.lookup("fma");
  if (features.lookup("avx512f") && features.lookup("avx512vl") && features.lookup("avx512bw")) {
    target.vector_bytes = 64;
    target.vector_registers = 32;
    target.has_lane_masks = true;
  } else if (!features.lookup("avx")) {
    target.vector_bytes = 16;
  }
}

Target detect_host() {
  Target target;
#ifdef __aarch64__
  target.architecture = Architecture::aarch64;
#elif !defined(__x86_64__)
#error "Tilewright runs on x86-64 and AArch64"
#endif
  target.cpu = llvm::sys::getHostCPUName();
  if (target.cpu == "generic" && target.architecture == Architecture::x86_64) target.cpu = "x86-64";

  const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  std::vector<std::string> flags;
  for (const auto& feature : features) {
    flags.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
  }
  // Those that are off come last, so that no other can imply one that a hypervisor has hidden.
  std::sort(flags.begin(), flags.end());
  target.features = joined(flags, ",");
  describe_vector_unit(target, features);

  target.l1_bytes = cache_bytes(1, _SC_LEVEL1_DCACHE_SIZE, target.l1_bytes);
  target.l2_bytes = cache_bytes(2, _SC_LEVEL2_CACHE_SIZE, target.l2_bytes);
  target.l3_bytes = cache_bytes(3, _SC_LEVEL3_CACHE_SIZE, target.l3_bytes);
  return target;
}

}  // namespace

Target host_target(int threads) {
  static const Target host = detect_host();
  Target target = host;
  target.threads = threads > 0 ? threads : tw_available_threads();
  return target;
}

}  // namespace tw
