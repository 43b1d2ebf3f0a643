// CUDA's driver API for two devices like an H100, with the limits and errors that its manual gives.
// Its signatures are those of the real cuda.h. This file has the devices and their contexts.
//
// `MOCK_CUDA_DEVICES`, `MOCK_CUDA_CAPABILITY` (of the second device, `MOCK_CUDA_SECOND`),
// `MOCK_CUDA_VERSION`, `MOCK_CUDA_MAX_GRID` and `MOCK_CUDA_POOLS` describe other machines.
#include "driver.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "threads.h"

namespace mock {

Driver& driver() {
  static auto* one = new Driver();  // Calls may come as the process exits.
  return *one;
}

namespace {

// Plain data, for the same reason.
thread_local std::array<CUcontext, 16> context_stack;
thread_local size_t context_depth = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
thread_local std::array<char, 256> latest_reason;

}  // namespace

CUresult call(const std::function<void()>& body) {
  const std::scoped_lock lock(driver().mutex);
  try {
    require(!driver().devices.empty(), CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
    body();
    return CUDA_SUCCESS;
  } catch (const Failure& failure) {
    std::snprintf(latest_reason.data(), latest_reason.size(), "%s", failure.reason.c_str());
    return failure.result;
  }
}

int setting(const char* name, int usual) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : usual;
}

CUctx_st& device_at(CUdevice device) {
  require(device >= 0 && device < std::ssize(driver().devices), CUDA_ERROR_INVALID_DEVICE,
          "no such device");
  return driver().devices[device];
}

CUctx_st& current() {
  require(context_depth > 0, CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  context_stack[context_depth - 1]->check_health();
  return *context_stack[context_depth - 1];
}

void forbid_in_capture(const char* reason, const CUstream_st* stream) {
  for (const CUstream_st& own : current().streams) {
    if (own.capture == nullptr || (stream != nullptr && stream != &own)) continue;
    own.capture->is_invalid = true;
    throw Failure{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, reason};
  }
}

void require_relaxed_mode() {
  if (capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) forbid_in_capture("an unsafe call");
}

CUstream_st& new_stream() {
  current().streams.emplace_back().context = &current();
  return current().streams.back();
}

CUstream_st& stream_of(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) {
    forbid_in_capture("the legacy stream is used during a capture");
    return current().streams.front();
  }
  if (handle == CU_STREAM_PER_THREAD) {
    CUstream& own = current().threads_streams[std::this_thread::get_id()];
    return *(own = own != nullptr ? own : &new_stream());
  }
  require(std::ranges::any_of(current().streams, [&](const auto& own) { return &own == handle; }),
          CUDA_ERROR_INVALID_HANDLE, "the stream is not of the current context");
  return *handle;
}

int attribute_of(CUdevice_attribute attribute, const CUctx_st& device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return kMostThreads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return setting("MOCK_CUDA_MAX_GRID", INT32_MAX);
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return setting("MOCK_CUDA_MAX_GRID", 65535);
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return kWarp;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 132;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 228 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return kMostSharedBytes;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return device.capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return device.capability % 10;
    default: throw Failure{CUDA_ERROR_INVALID_VALUE, "the mock lacks this attribute"};
  }
}

}  // namespace mock

using namespace mock;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuInit(unsigned flags) {
  const std::scoped_lock lock(driver().mutex);
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (driver().devices.empty()) {
    const int first = setting("MOCK_CUDA_CAPABILITY", 90);
    for (int i = 0; i < setting("MOCK_CUDA_DEVICES", 2); ++i)
      driver().devices.emplace_back().capability =
          i == 1 ? setting("MOCK_CUDA_SECOND", first) : first;
  }
  return driver().devices.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = setting("MOCK_CUDA_VERSION", CUDA_VERSION);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char** name) {
  thread_local std::array<char, 32> text;
  std::snprintf(text.data(), text.size(), "CUDA_ERROR_%d", result);
  *name = text.data();
  return CUDA_SUCCESS;
}

/// It says which rule was broken last, which is of more use to a test.
CUresult cuGetErrorString(CUresult /*result*/, const char** meaning) {
  *meaning = latest_reason.data();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return call([&] { *count = static_cast<int>(driver().devices.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call([&] {
    device_at(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
  return call([&] {
    device_at(device);
    std::snprintf(name, room, "Mock GPU");
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call([&] { *value = attribute_of(attribute, device_at(device)); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return call([&] {
    device_at(device);
    *bytes = CUctx_st::kMemoryBytes;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call([&] {
    *context = &device_at(device);
    (*context)->retained = true;
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call([&] {
    require(context != nullptr && context_depth < context_stack.size(), CUDA_ERROR_INVALID_CONTEXT,
            "no context, or contexts are pushed and never popped");
    context_stack[context_depth++] = context;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call([&] {
    require(context_depth > 0, CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    *context = context_stack[--context_depth];
  });
}

CUresult cuCtxSynchronize() {
  return call([&] {
    forbid_in_capture("the device is waited for during a capture");
    current().finish();
    current().check_health();
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// What tests may ask.
#pragma GCC visibility push(default)
extern "C" {

long mockCopiedBytes() { return driver().copied_bytes; }
long mockCompiledPtx() { return driver().compiled_ptx; }
long mockLaunches() { return driver().launches; }
long mockCaptureMode() { return capture_mode; }
long mockContextDepth() { return static_cast<long>(context_depth); }
long mockHasContext(int device) { return driver().devices.at(device).retained; }
long mockPendingWork(CUstream stream) { return std::ssize(stream->work); }

/// Once all work is done.
long mockAllocations(int device) {
  driver().devices.at(device).finish();
  return std::ssize(driver().devices.at(device).allocations);
}
}
#pragma GCC visibility pop
