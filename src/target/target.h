// What the compiler knows about the machine that it compiles for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "support/dtype.h"
#include "target/gpu.h"

namespace tw {

enum class Architecture : uint8_t { x86_64, aarch64 };

/// Up to this stride, whole vectors and shuffles beat a load or a store for each lane.
constexpr int64_t kShuffledStride = 4;

/// The hardware model's constants that no system reports. The defaults are those of two Zen 3
/// cores, and "api/probes.h" fits them to another processor.
struct Rates {
  // The bytes a cycle that one core sustains from its second cache, and from beyond it.
  double near_bandwidth = 28;
  double far_bandwidth = 12;
  /// To start and join the pool's threads, when they are awake.
  double team_cycles = 2500;
  TW_FIELDS(near_bandwidth, far_bandwidth, team_cycles)
};

/// The defaults describe a plain AVX2 machine. "codegen/host.h" describes the real one.
struct Target {
  Architecture architecture = Architecture::x86_64;
  std::string cpu = "x86-64-v3";  ///< LLVM's name for it.
  std::string features;           ///< As LLVM takes them: "+avx2,+fma".
  int threads = 1;

  int vector_bytes = 32;
  int vector_registers = 16;
  bool has_fma = true;
  bool has_lane_masks = false;  ///< Masked loads and stores cost no more than plain ones.
  int fma_units = 2;            ///< Vector multiply-adds that start in one cycle.
  int fma_latency = 4;          ///< In cycles.
  int load_units = 2;           ///< Vector loads that start in one cycle.

  int64_t cache_line = 64;
  int64_t l1_bytes = int64_t{32} << 10;   ///< Of data, for one core.
  int64_t l2_bytes = int64_t{512} << 10;  ///< For one core.
  int64_t l3_bytes = int64_t{16} << 20;   ///< For one domain: the cores that share it.
  int cache_domains = 1;                  ///< Those that the threads can spread over.
  double domain_bandwidth = 64;           ///< The bytes a cycle that one draws from memory.
  Rates rates;

  /// Set if the kernel runs on a device. Of the other fields, only `vector_bytes` then counts.
  std::optional<Gpu> gpu;
  TW_FIELDS(architecture, cpu, features, threads, vector_bytes, vector_registers, has_fma,
            has_lane_masks, fma_units, fma_latency, load_units, cache_line, l1_bytes, l2_bytes,
            l3_bytes, cache_domains, domain_bandwidth, rates, gpu)

  int lanes(DType type) const { return vector_bytes / size_of(type); }
  /// Of all the domains that have one of the threads.
  int64_t team_l3_bytes() const;
};

/// The rates for so many threads on such a machine, where none were measured.
Rates built_in_rates(const Target& target);

Target gpu_target(Gpu gpu);

/// Whether `features` lists "+feature".
bool has_feature(const Target& target, std::string_view feature);

/// The text by which stored results tell machines apart. It leaves out the threads.
std::string identity(const Target& target);

}  // namespace tw
