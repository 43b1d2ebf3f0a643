#include "context.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

using mock::require;

namespace {

constexpr size_t kGuardBytes = size_t{64} << 10;
constexpr size_t kAlignment = 256;
/// The bytes of a NaN. Fresh memory holds them, and so do the margins around an allocation.
constexpr unsigned char kPoison = 0xff;
constexpr size_t kMostPoisoned = size_t{64} << 20;

size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

/// An allocation ends as near to a guard as its alignment allows.
unsigned char* start_of(const CUctx_st::Allocation& allocation) {
  return allocation.pages + allocation.page_bytes - round_up(allocation.bytes, kAlignment);
}

bool is_poison(const unsigned char* from, const unsigned char* to) {
  return std::all_of(from, to, [](unsigned char byte) { return byte == kPoison; });
}

}  // namespace

void CUstream_st::run_until(size_t place) {
  while (done < place) {
    const std::function<void()> next = std::move(work.front());
    work.pop_front();
    ++done;
    try {
      next();
    } catch (const mock::Failure& failure) {
      if (!context->fault) context->fault = failure;
    }
  }
}

CUdeviceptr CUctx_st::reserve(size_t bytes) {
  require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "an allocation of no bytes");
  const auto fits = [&] {
    size_t used = 0;
    for (const auto& entry : allocations) used += entry.second.bytes;
    return bytes <= kMemoryBytes - used;
  };
  if (!fits()) finish();
  require(fits(), CUDA_ERROR_OUT_OF_MEMORY, "out of memory");

  const size_t page_bytes = round_up(bytes + 2 * kAlignment, kGuardBytes);
  void* mapping = mmap(nullptr, page_bytes + 2 * kGuardBytes, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(mapping != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
  const Allocation allocation{bytes, static_cast<unsigned char*>(mapping) + kGuardBytes,
                              page_bytes};
  unsigned char* start = start_of(allocation);
  mprotect(allocation.pages, page_bytes, PROT_READ | PROT_WRITE);
  std::memset(start - kAlignment, kPoison, kAlignment + std::min(bytes, kMostPoisoned));
  std::fill(start + bytes, allocation.pages + page_bytes, kPoison);
  mprotect(allocation.pages, page_bytes, PROT_NONE);
  return allocations.emplace(reinterpret_cast<CUdeviceptr>(start), allocation).first->first;
}

void CUctx_st::free(CUdeviceptr address) {
  const auto found = allocations.find(address);
  require(found != allocations.end(), CUDA_ERROR_INVALID_VALUE, "freeing what is not allocated");
  munmap(found->second.pages - kGuardBytes, found->second.page_bytes + 2 * kGuardBytes);
  allocations.erase(found);
}

void CUctx_st::check_range(CUdeviceptr address, size_t bytes) const {
  auto found = allocations.upper_bound(address);
  require(found != allocations.begin(), CUDA_ERROR_INVALID_VALUE, "not this device's memory");
  --found;
  require(address + bytes <= found->first + found->second.bytes, CUDA_ERROR_INVALID_VALUE,
          "a range leaves its allocation");
}

void CUctx_st::access(const std::function<void()>& work) {
  if (fault) return;
  const auto protect = [&](int rights) {
    for (const auto& [address, allocation] : allocations) {
      if (allocation.usable) mprotect(allocation.pages, allocation.page_bytes, rights);
    }
  };
  protect(PROT_READ | PROT_WRITE);
  work();
  for (const auto& [address, allocation] : allocations) {
    if (!allocation.usable) continue;
    const unsigned char* start = start_of(allocation);
    require(is_poison(start - kAlignment, start) &&
                is_poison(start + allocation.bytes, allocation.pages + allocation.page_bytes),
            CUDA_ERROR_ILLEGAL_ADDRESS, "a write just outside an allocation");
  }
  protect(PROT_NONE);
}

void CUctx_st::finish() {
  for (CUstream_st& stream : streams) stream.run_until(stream.end());
}

void CUctx_st::check_health() const {
  if (fault) throw mock::Failure(*fault);
}
