#include "target/gpu.h"

#include "support/error.h"

namespace tw {
namespace {

constexpr int kOldestCapability = 70;
constexpr int kNewestCapability = 999;

struct Generation {
  int capability;
  int multiprocessors;
  int threads;     // For one multiprocessor.
  int shared_kib;  // For one multiprocessor.
  int block_shared_kib;
};

constexpr Generation kGenerations[] = {
    {70, 80, 2048, 96, 96},    {75, 40, 1024, 64, 64},     {80, 108, 2048, 164, 163},
    {86, 82, 1536, 100, 99},   {87, 16, 1536, 164, 163},   {89, 128, 1536, 100, 99},
    {90, 132, 2048, 228, 227}, {100, 148, 2048, 228, 227}, {120, 170, 1536, 100, 99},
};
constexpr Generation kUnlisted = {0, 64, 1024, 64, 48};

}  // namespace

Gpu cuda_gpu(int capability) {
  if (capability < kOldestCapability || capability > kNewestCapability) {
    fail("sm_{} is not supported: CUDA needs an architecture from sm_{} on, such as sm_90",
         capability, kOldestCapability);
  }
  Generation generation = kUnlisted;
  for (const Generation& listed : kGenerations) {
    if (listed.capability == capability) generation = listed;
  }
  return {.api = GpuApi::cuda,
          .capability = capability,
          .max_threads = 1024,
          .max_block = {1024, 1024, 64},
          .max_grid = {INT32_MAX, 65535, 65535},
          .shared_bytes = int64_t{generation.block_shared_kib} << 10,
          .multiprocessors = generation.multiprocessors,
          .multiprocessor_threads = generation.threads,
          .multiprocessor_shared_bytes = int64_t{generation.shared_kib} << 10};
}

}  // namespace tw
