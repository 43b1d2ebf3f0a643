// The driver's allocations and copies.
#include <algorithm>
#include <cstring>

#include "driver.h"

using namespace mock;

struct CUmemPoolHandle_st {
  CUcontext context;
};

namespace {

void* pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Adds work on the device's memory to a stream.
void add(CUstream handle, std::function<void()> work) {
  CUstream_st& stream = stream_of(handle);
  stream.add([&stream, work = std::move(work)] { stream.context->access(work); });
}

/// Host memory is treated as if it were pinned, and so is used only when the copy runs.
CUresult copy(void* to, const void* from, size_t bytes, CUstream stream,
              std::initializer_list<CUdeviceptr> on_device) {
  return call([&] {
    for (const CUdeviceptr address : on_device) current().check_range(address, bytes);
    driver().copied_bytes += static_cast<long>(bytes);
    add(stream, [=] { std::memcpy(to, from, bytes); });
  });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return call([&] {
    require(setting("MOCK_CUDA_POOLS", 1) != 0, CUDA_ERROR_NOT_SUPPORTED, "it has no pools");
    require(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                properties->win32SecurityAttributes == nullptr &&
                std::ranges::count(properties->reserved, 0) == std::ssize(properties->reserved),
            CUDA_ERROR_INVALID_VALUE, "a pool's properties are wrong");
    *pool = new CUmemPoolHandle_st{&device_at(properties->location.id)};
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return call([&] {
    require(pool != nullptr && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && value != nullptr,
            CUDA_ERROR_INVALID_VALUE, "the mock lacks this attribute");
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool,
                                 CUstream handle) {
  return call([&] {
    CUstream_st& stream = stream_of(handle);
    *address = pool->context->reserve(bytes);
    stream.add([pool, made = *address] { pool->context->commit(made); });
    if (stream.capture != nullptr) stream.capture->allocations.push_back(*address);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return call([&] {
    CUstream_st& stream = stream_of(handle);
    CUctx_st& context = current();
    if (stream.capture != nullptr && std::ranges::count(stream.capture->allocations, address) > 0) {
      stream.add([&context, address] { context.allocations.at(address).usable = false; });
      return;
    }
    forbid_in_capture("a graph frees what it has not allocated", &stream);
    stream.add([&context, address] { context.free(address); });
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call([&] {
    require_relaxed_mode();
    *address = current().reserve(bytes);
    current().commit(*address);
  });
}

/// The manual says only that it may wait, so it does not.
CUresult cuMemFree(CUdeviceptr address) {
  return call([&] { current().free(address); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return copy(pointer(to), from, bytes, stream, {to});
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to, pointer(from), bytes, stream, {from});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(pointer(to), pointer(from), bytes, stream, {to, from});
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return call([&] {
    require(to % sizeof value == 0, CUDA_ERROR_INVALID_VALUE, "a misaligned address");
    current().check_range(to, count * sizeof value);
    add(stream, [=] { std::fill_n(static_cast<unsigned*>(pointer(to)), count, value); });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
