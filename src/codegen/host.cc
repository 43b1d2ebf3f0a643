#include "codegen/host.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/AArch64TargetParser.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/X86TargetParser.h>

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <vector>

#include "runtime/core/core.h"
#include "runtime/core/instruction_sets.h"
#include "runtime/core/os.h"
#include "support/error.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

int64_t cache_bytes(int level, int64_t fallback) {
  const int64_t bytes = tw_os_cache(0, level).bytes;
  return bytes > 0 ? bytes : fallback;
}

int count_cache_domains() {
  tw_cpu_set allowed;
  int32_t left = tw_os_allowed_cpus(&allowed);
  std::set<int32_t> domains;
  for (int32_t cpu = 0; left > 0; ++cpu) {
    if ((allowed.words[cpu / 64] >> (cpu % 64) & 1) == 0) continue;
    domains.insert(tw_cache_domain(cpu));
    --left;
  }
  return std::max(static_cast<int>(domains.size()), 1);
}

/// A family of processors. The caches are in KiB, and the last is a typical domain's.
struct Family {
  std::string_view prefix;
  int64_t l1;
  int64_t l2;
  int64_t l3;
  int domain_cores;
  double domain_bandwidth;
};

// The first that matches counts. The cores and bandwidths are rough figures for its largest model.
constexpr std::array<Family, 23> kFamilies = {{
    {"znver5", 48, 1024, 32768, 8, 16},
    {"znver4", 32, 1024, 32768, 8, 16},
    {"znver", 32, 512, 32768, 8, 14},
    {"haswell", 32, 256, 8192, 18, 20},
    {"broadwell", 32, 256, 8192, 22, 24},
    {"skylake-avx512", 32, 1024, 24576, 28, 40},
    {"skylake", 32, 256, 8192, 10, 12},
    {"cascadelake", 32, 1024, 32768, 28, 44},
    {"cooperlake", 32, 1024, 32768, 28, 48},
    {"x86-64-v4", 32, 1024, 16384, 64, 64},
    {"icelake-server", 48, 1280, 32768, 40, 64},
    {"icelake", 48, 512, 8192, 4, 16},
    {"tigerlake", 48, 1280, 12288, 8, 16},
    {"alderlake", 48, 1280, 24576, 16, 16},
    {"raptorlake", 48, 2048, 24576, 24, 18},
    {"sapphirerapids", 48, 2048, 65536, 60, 96},
    {"emeraldrapids", 48, 2048, 65536, 64, 112},
    {"graniterapids", 48, 2048, 65536, 44, 64},
    {"neoverse-v2", 64, 2048, 32768, 96, 160},
    {"neoverse", 64, 1024, 32768, 64, 80},
    {"apple-", 128, 3072, 8192, 8, 48},
    {"cortex-x", 64, 1024, 8192, 8, 16},
    {"cortex-a7", 64, 512, 4096, 8, 12},
}};

const Family* family_of(const Target& target) {
  const auto is_kin = [&](const Family& family) { return target.cpu.starts_with(family.prefix); };
  const auto* family = std::ranges::find_if(kFamilies, is_kin);
  return family == kFamilies.end() ? nullptr : family;
}

void describe_vector_unit(Target& target) {
  if (target.architecture == Architecture::aarch64) {
    target.vector_bytes = 16;
    target.vector_registers = 32;
    const bool wide = target.cpu.starts_with("neoverse-v") || target.cpu.starts_with("apple-") ||
                      target.cpu.starts_with("cortex-x");
    target.fma_units = wide ? 4 : 2;
    target.load_units = wide ? 3 : 2;
    return;
  }
  const auto has = [&](std::string_view feature) { return has_feature(target, feature); };
  target.has_fma = has("fma");
  if (has("avx512f") && has("avx512vl") && has("avx512bw")) {
    target.vector_bytes = 64;
    target.vector_registers = 32;
    target.has_lane_masks = true;
  } else if (!has("avx")) {
    target.vector_bytes = 16;
  }
}

llvm::StringMap<bool> detect_features() {
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
#ifdef __aarch64__
  // LLVM does not look for these.
  const std::array names = {"fullfp16", "rdm",  "sha3", "dotprod", "sve",
                            "fp16fml",  "sve2", "i8mm", "bf16"};
#else
  // LLVM does not ask whether the system allows these.
  const std::array names = {"amx-tile", "amx-int8", "amx-bf16"};
#endif
  for (const char* name : names) features[name] = !tw_lacks_instructions(name);
  return features;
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

  std::vector<std::string> flags;
  for (const auto& feature : detect_features()) {
    flags.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
  }
  // Those that are off come last, so that no other can imply one that a hypervisor has hidden.
  std::sort(flags.begin(), flags.end());
  target.features = joined(flags, ",");
  describe_vector_unit(target);

  target.l1_bytes = cache_bytes(1, target.l1_bytes);
  target.l2_bytes = cache_bytes(2, target.l2_bytes);
  target.l3_bytes = cache_bytes(3, target.l3_bytes);
  target.cache_domains = count_cache_domains();
  if (const Family* family = family_of(target)) target.domain_bandwidth = family->domain_bandwidth;
  return target;
}

}  // namespace

Target host_target(int threads) {
  static const Target host = detect_host();
  Target target = host;
  target.threads = threads > 0 ? threads : tw_available_threads();
  target.rates = built_in_rates(target);
  return target;
}

Target baseline_target() {
  const Architecture architecture = host_target(1).architecture;
  return {architecture, architecture == Architecture::x86_64 ? "x86-64" : "generic"};
}

Target named_target(const std::string& cpu, int threads) {
  Target target{.cpu = cpu, .threads = threads > 0 ? threads : tw_available_threads()};
  std::vector<std::string> flags;

  llvm::SmallVector<llvm::StringRef> names;
  llvm::X86::fillValidCPUArchList(names, /*Only64Bit=*/true);
  if (contains(names, cpu)) {
    llvm::SmallVector<llvm::StringRef> features;
    llvm::X86::getFeaturesForCPU(cpu, features);
    // Its list leaves out what the others imply, and may leave out what all processors have.
    features.push_back("sse2");
    llvm::StringMap<bool> all;
    for (const llvm::StringRef feature : features) {
      all[feature] = true;
      llvm::X86::updateImpliedFeatures(feature, /*Enabled=*/true, all);
    }
    for (const auto& feature : all) flags.push_back("+" + feature.getKey().str());
    std::ranges::sort(flags);
  } else if (const auto arm = llvm::AArch64::parseCpu(cpu); arm && cpu != "generic") {
    target.architecture = Architecture::aarch64;
    target.cpu = arm->Name;
    std::vector<llvm::StringRef> features;
    llvm::AArch64::getExtensionFeatures(arm->getImpliedExtensions(), features);
    flags = mapped(features, [](llvm::StringRef feature) { return feature.str(); });
  } else {
    fail(
        "there is no x86-64 or AArch64 processor named '{}'; use one of LLVM's names, such as "
        "x86-64-v3, cascadelake, znver4 or neoverse-v1, or plain 'cpu' for this machine",
        cpu);
  }
  target.features = joined(flags, ",");
  describe_vector_unit(target);
  if (const Family* family = family_of(target)) {
    target.l1_bytes = family->l1 << 10;
    target.l2_bytes = family->l2 << 10;
    target.l3_bytes = family->l3 << 10;
    target.cache_domains = static_cast<int>(ceil_div(target.threads, family->domain_cores));
    target.domain_bandwidth = family->domain_bandwidth;
  }
  target.rates = built_in_rates(target);
  return target;
}

std::vector<std::string> enabled_features(const Target& target, bool with_tiles) {
  llvm::SmallVector<llvm::StringRef> flags;
  llvm::StringRef(target.features).split(flags, ',');
  std::vector<std::string> enabled;
  for (llvm::StringRef flag : flags) {
    if (flag.consume_front("+") && (with_tiles || !flag.starts_with("amx-")))
      enabled.push_back(flag.str());
  }
  return enabled;
}

std::string obstacle_to(const Target& target, bool with_tiles) {
  std::string missing = target.architecture == Architecture::aarch64 ? "AArch64" : "x86-64";
  if (target.architecture == host_target(1).architecture) {
    missing = joined(filtered(enabled_features(target, with_tiles), [](const std::string& name) {
      return tw_lacks_instructions(name.c_str());
    }));
  }
  if (missing.empty()) return "";
  return fmt::format("this processor cannot run code for '{}': it lacks {}", target.cpu, missing);
}

}  // namespace tw
