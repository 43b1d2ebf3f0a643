// CUDA's driver API for two devices like an H100, with the limits and errors that its manual gives.
// Its signatures are those of the real cuda.h.
//
// `MOCK_CUDA_DEVICES`, `MOCK_CUDA_CAPABILITY` (of the second device, `MOCK_CUDA_SECOND`),
// `MOCK_CUDA_VERSION`, `MOCK_CUDA_MAX_GRID` and `MOCK_CUDA_POOLS` describe other machines.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <list>
#include <mutex>
#include <utility>

#include "context.h"
#include "image.h"
#include "threads.h"

using mock::require;
using Clock = std::chrono::steady_clock;

struct CUfunc_st {
  CUcontext context;
  const mock::Entry* entry;
  size_t most_shared_bytes = size_t{48} << 10;
};

struct CUmod_st {
  int file;
  void* library;
  std::list<CUfunc_st> functions;
};

struct CUevent_st {
  CUcontext context;
  bool timed;
  CUstream stream = nullptr;
  size_t place = 0;
  std::shared_ptr<std::optional<Clock::time_point>> reached;
};

struct CUmemPoolHandle_st {
  CUcontext context;
};

namespace {

struct Driver {
  std::mutex mutex;
  std::deque<CUctx_st> devices;  ///< Empty until it is initialised.
  long copied_bytes = 0;
  long compiled_ptx = 0;
  long launches = 0;  ///< Calls that start a kernel, change one in a graph, or start a graph.
};

Driver& driver() {
  static auto* one = new Driver();  // Calls may come as the process exits.
  return *one;
}

// Plain data, for the same reason.
thread_local std::array<CUcontext, 16> context_stack;
thread_local size_t context_depth = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
thread_local std::array<char, 256> latest_reason;

int setting(const char* name, int usual) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : usual;
}

template <class Body>
CUresult call(const Body& body) {
  const std::scoped_lock lock(driver().mutex);
  try {
    require(!driver().devices.empty(), CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
    body();
    return CUDA_SUCCESS;
  } catch (const mock::Failure& failure) {
    std::snprintf(latest_reason.data(), latest_reason.size(), "%s", failure.reason.c_str());
    return failure.result;
  }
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

/// Ends each capture that is under way with an error, or only that of `stream`.
void forbid_in_capture(const char* reason, const CUstream_st* stream = nullptr) {
  for (const CUstream_st& own : current().streams) {
    if (own.capture == nullptr || (stream != nullptr && stream != &own)) continue;
    own.capture->is_invalid = true;
    throw mock::Failure{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, reason};
  }
}

/// For what the manual calls potentially unsafe.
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

int attribute_of(CUdevice_attribute attribute, const CUctx_st& device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return mock::kMostThreads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return setting("MOCK_CUDA_MAX_GRID", INT32_MAX);
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return setting("MOCK_CUDA_MAX_GRID", 65535);
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return mock::kWarp;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 132;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 228 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return mock::kMostSharedBytes;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return device.capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return device.capability % 10;
    default: throw mock::Failure{CUDA_ERROR_INVALID_VALUE, "the mock lacks this attribute"};
  }
}

void check_shape(mock::Index shape, CUdevice_attribute first_limit, const char* reason) {
  int attribute = first_limit;
  for (const int64_t extent : {shape.x, shape.y, shape.z}) {
    const int limit = attribute_of(static_cast<CUdevice_attribute>(attribute++), current());
    require(extent >= 1 && extent <= limit, CUDA_ERROR_INVALID_VALUE, reason);
  }
}

std::function<void()> launch_of(const CUDA_KERNEL_NODE_PARAMS& launch) {
  const mock::Entry& entry = *launch.func->entry;
  const mock::Index grid = {launch.gridDimX, launch.gridDimY, launch.gridDimZ};
  const mock::Index block = {launch.blockDimX, launch.blockDimY, launch.blockDimZ};
  CUctx_st* context = launch.func->context;
  require(context == &current(), CUDA_ERROR_INVALID_HANDLE, "another context's function");
  require(launch.extra == nullptr, CUDA_ERROR_INVALID_VALUE, "arguments are given twice");
  check_shape(grid, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, "the grid is out of range");
  check_shape(block, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, "the block is out of range");
  require(int64_t{block.x} * block.y * block.z <= std::min(entry.most_threads, mock::kMostThreads),
          CUDA_ERROR_INVALID_VALUE, "the block has too many threads");
  require(launch.sharedMemBytes <= launch.func->most_shared_bytes, CUDA_ERROR_INVALID_VALUE,
          "more shared memory than the function has asked for");

  std::vector<uint64_t> values(entry.parameters);
  for (int i = 0; i < entry.parameters; ++i) {
    std::memcpy(&values[i], launch.kernelParams[i], entry.parameter_bytes[i]);
  }
  return [=, &entry, shared_bytes = launch.sharedMemBytes]() mutable {
    std::vector<void*> addresses;
    addresses.reserve(values.size());
    for (uint64_t& value : values) addresses.push_back(&value);
    context->access([&] { mock::run_grid(entry, addresses.data(), grid, block, shared_bytes); });
  };
}

}  // namespace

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

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call([&] {
    require(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_NOT_SUPPORTED, "no mock stream blocks");
    *stream = &new_stream();
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return call([&] {
    CUstream_st& stream = stream_of(handle);
    forbid_in_capture("a stream that is being captured is waited for", &stream);
    require_relaxed_mode();
    stream.run_until(stream.end());
    current().check_health();
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return call([&] {
    require(flags == 0 && event->stream != nullptr, CUDA_ERROR_INVALID_VALUE,
            "nothing to wait for");
    forbid_in_capture("a graph waits for work outside it", &stream_of(stream));
    stream_of(stream).add(
        [other = event->stream, place = event->place] { other->run_until(place); });
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call([&] { *event = new CUevent_st{&current(), (flags & CU_EVENT_DISABLE_TIMING) == 0}; });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call([&] {
    require(event->context == &current(), CUDA_ERROR_INVALID_HANDLE, "another context's event");
    forbid_in_capture("the mock captures no events", &stream_of(stream));
    event->stream = &stream_of(stream);
    event->reached = std::make_shared<std::optional<Clock::time_point>>();
    event->stream->work.emplace_back([reached = event->reached] { *reached = Clock::now(); });
    event->place = event->stream->end();
  });
}

CUresult cuEventQuery(CUevent event) {
  return call([&] {
    require_relaxed_mode();
    require(event->reached->has_value(), CUDA_ERROR_NOT_READY, "an event has not been reached");
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call([&] {
    require_relaxed_mode();
    event->stream->run_until(event->place);
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return call([&] {
    require(stream != nullptr || std::ranges::none_of(current().streams, &CUstream_st::capture),
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream waits for one that is captured");
    const bool is_capturing = stream_of(stream).capture != nullptr;
    *status = is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return call([&] {
    require(mode == CU_STREAM_CAPTURE_MODE_GLOBAL, CUDA_ERROR_NOT_SUPPORTED, "another mode");
    stream_of(stream).capture = new CUgraph_st();
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return call([&] {
    *graph = std::exchange(stream_of(stream).capture, nullptr);
    require(!(*graph)->is_invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture failed");
  });
}

/// The mock's graphs need not be instantiated.
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  return call([&] {
    ++driver().launches;
    for (const auto& work : reinterpret_cast<CUgraph>(graph)->work) stream_of(stream).add(work);
  });
}

// Drivers export the first version beside the one that the header now names.
#undef cuEventElapsedTime
extern "C" [[gnu::visibility("default")]] CUresult cuEventElapsedTime(float* milliseconds,
                                                                      CUevent start, CUevent end) {
  return call([&] {
    for (CUevent event : {start, end}) {
      require(event->timed && event->reached, CUDA_ERROR_INVALID_HANDLE, "an event has no time");
      require(event->reached->has_value(), CUDA_ERROR_NOT_READY, "an event has not been reached");
    }
    *milliseconds =
        std::chrono::duration<float, std::milli>(**end->reached - **start->reached).count();
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call([&] { delete event; });
}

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

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call([&] {
    require_relaxed_mode();
    const int own = current().capability;
    std::string compiled;
    if (const std::string_view ptx = static_cast<const char*>(image); ptx.starts_with("//")) {
      constexpr std::string_view kTarget = ".target sm_";
      require(std::stoi(std::string(ptx.substr(ptx.find(kTarget) + kTarget.size(), 3))) <= own,
              CUDA_ERROR_INVALID_PTX, "the PTX is for a later architecture");
      require(setting("MOCK_CUDA_VERSION", CUDA_VERSION) >= CUDA_VERSION,
              CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is from a later release");
      const std::string text(ptx.substr(ptx.find(mock::kTextMark) + mock::kTextMark.size()));
      compiled = mock::compile_for_host(text, own);
      image = compiled.data();
      ++driver().compiled_ptx;
    }
    mock::ImageHeader header;
    std::memcpy(&header, image, sizeof header);
    require(header.magic == mock::ImageHeader::kMagic, CUDA_ERROR_INVALID_IMAGE, "not a cubin");
    const int made_for = static_cast<int>(header.capability);
    require(made_for / 10 == own / 10 && made_for <= own, CUDA_ERROR_NO_BINARY_FOR_GPU,
            "the cubin is for another architecture");
    const int file = memfd_create("cubin", MFD_CLOEXEC);
    require(write(file, static_cast<const char*>(image) + sizeof header, header.bytes) > 0,
            CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    if (library == nullptr) throw mock::Failure{CUDA_ERROR_INVALID_IMAGE, dlerror()};
    *module = new CUmod_st{file, library};
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call([&] {
    current();
    dlclose(module->library);
    close(module->file);
    delete module;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call([&] {
    const void* entry = dlsym(module->library, ("mock_" + std::string(name)).c_str());
    require(entry != nullptr, CUDA_ERROR_NOT_FOUND, "no such function");
    module->functions.push_back({&current(), static_cast<const mock::Entry*>(entry)});
    *function = &module->functions.back();
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call([&] {
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0 &&
                static_cast<size_t>(value) <= mock::kMostSharedBytes,
            CUDA_ERROR_INVALID_VALUE, "more shared memory than a block can have");
    function->most_shared_bytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  return call([&] {
    ++driver().launches;
    stream_of(stream).add(launch_of({function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                     shared_bytes, arguments, extra}));
  });
}

// Each node of a graph follows the one before it, and is known by its position from 1.

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  return call([&] { *graph = new CUgraph_st(); });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* launch) {
  return call([&] {
    require((count == 1 ? std::bit_cast<size_t>(*before) : count) == graph->work.size(),
            CUDA_ERROR_NOT_SUPPORTED, "the mock's graphs are chains");
    graph->work.push_back(launch_of(*launch));
    *node = std::bit_cast<CUgraphNode>(graph->work.size());
  });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return call([&] { *executable = reinterpret_cast<CUgraphExec>(new CUgraph_st(*graph)); });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  return call([&] {
    ++driver().launches;
    reinterpret_cast<CUgraph>(executable)->work.at(std::bit_cast<size_t>(node) - 1) =
        launch_of(*launch);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call([&] { delete graph; });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return cuGraphDestroy(reinterpret_cast<CUgraph>(executable));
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
