/* Work runs in a device's primary context, which PyTorch and the CUDA runtime use too, so their
 * memory and streams are valid here. A caller's current context is left as it was. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_api.h"
#include "driver.h"

enum {
  /* The pool keeps up to one part in this many of the device's memory, for later calls. */
  kKeptShare = 8,
  /* A function has to ask for more shared memory than this. */
  kUsualSharedBytes = 48 << 10,
};

#define TW_POINTER(name, ...) int (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
static struct {
  TW_CUDA_FUNCTIONS(TW_POINTER)
} api;
static struct {
  TW_CUDA_GRAPH_FUNCTIONS(TW_POINTER)
} graphs;
static bool has_graphs;

typedef struct {
  int device;
  pthread_mutex_t starting;
  atomic_bool started; /* A context takes time and memory, and compiling needs none. */
  void* context;
  void* pool; /* Null where the device has none. */
} cuda_state;

static int32_t check(int result, const char* action, const char* subject) {
  if (result == TW_CUDA_SUCCESS) return TW_OK;
  const char* name = NULL;
  const char* meaning = NULL;
  api.cuGetErrorName(result, &name);
  api.cuGetErrorString(result, &meaning);
  const bool memory = result == TW_CUDA_ERROR_OUT_OF_MEMORY;
  return tw_fail(memory ? TW_OUT_OF_MEMORY : TW_DEVICE_FAILED, "%sCUDA cannot %s%s: %s (%s)",
                 memory ? "out of memory: " : "", action, subject,
                 meaning ? meaning : "an unknown error", name ? name : "no name");
}

#define TW_DO(action, call) TW_TRY(check(api.call, action, ""))

static tw_cuda_address address_of(const void* memory) { return (uintptr_t)memory; }

static int32_t start_driver(void) {
  static bool started;
  if (started) return TW_OK;
#define TW_SYMBOL(name, ...) #name,
  static const char* const symbols[] = {TW_CUDA_FUNCTIONS(TW_SYMBOL) NULL};
  TW_TRY(tw_gpu_bind("the CUDA driver", "TILEWRIGHT_CUDA_DRIVER", "libcuda.so.1", symbols, &api));
  static const char* const more[] = {TW_CUDA_GRAPH_FUNCTIONS(TW_SYMBOL) NULL};
  has_graphs = tw_gpu_bind("the CUDA driver", "TILEWRIGHT_CUDA_DRIVER", "libcuda.so.1", more,
                           &graphs) == TW_OK;
  tw_clear_error();
  const int result = api.cuInit(0);
  if (result == TW_CUDA_ERROR_NO_DEVICE) {
    return tw_fail(TW_DEVICE_FAILED, "the CUDA driver finds no device");
  }
  TW_TRY(check(result, "start", ""));
  started = true;
  return TW_OK;
}

static int32_t describe(int device, tw_gpu_info* info) {
  int64_t major = 0;
  int64_t minor = 0;
  const struct {
    int attribute;
    int64_t* figure;
  } wanted[] = {
      {TW_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
      {TW_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
      {TW_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &info->max_threads},
      {TW_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, &info->max_block[0]},
      {TW_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, &info->max_block[1]},
      {TW_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, &info->max_block[2]},
      {TW_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, &info->max_grid[0]},
      {TW_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, &info->max_grid[1]},
      {TW_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, &info->max_grid[2]},
      {TW_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &info->shared_bytes},
      {TW_CU_DEVICE_ATTRIBUTE_WARP_SIZE, &info->warp_size},
      {TW_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &info->multiprocessors},
      {TW_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, &info->multiprocessor_threads},
      {TW_CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, &info->multiprocessor_registers},
      {TW_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
       &info->multiprocessor_shared_bytes},
  };
  int value = 0;
  for (size_t i = 0; i < sizeof wanted / sizeof *wanted; ++i) {
    TW_DO("describe the device", cuDeviceGetAttribute(&value, wanted[i].attribute, device));
    *wanted[i].figure = value;
  }
  TW_DO("describe the device", cuDeviceGetName(info->name, sizeof info->name, device));
  TW_DO("describe the driver", cuDriverGetVersion(&value));
  info->driver_version = value;
  info->capability = 10 * major + minor;
  info->has_f64 = true;
  return TW_OK;
}

static int32_t open_device(tw_gpu* gpu, int32_t index) {
  TW_TRY(start_driver());
  int count = 0;
  TW_DO("count its devices", cuDeviceGetCount(&count));
  if (index < 0 || index >= count) {
    return tw_fail(TW_DEVICE_FAILED, "there is no CUDA device %d; the driver finds %d", index,
                   count);
  }
  int device = 0;
  TW_DO("open the device", cuDeviceGet(&device, index));
  TW_TRY(describe(device, &gpu->info));
  cuda_state* state = calloc(1, sizeof *state);
  if (!state) return tw_no_host_memory();
  state->device = device;
  pthread_mutex_init(&state->starting, NULL);
  gpu->state = state;
  return TW_OK;
}

/* Null if none can be made, as on some virtual GPUs. The device's default pool is left to others,
 * since this one's threshold is changed. */
static void* make_pool(int device) {
  const tw_cuda_pool_properties properties = {.allocation_type = TW_CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .location_type = TW_CU_MEM_LOCATION_TYPE_DEVICE,
                                              .location_id = device};
  void* pool = NULL;
  if (api.cuMemPoolCreate(&pool, &properties) != TW_CUDA_SUCCESS) return NULL;
  size_t total = 0;
  api.cuDeviceTotalMem_v2(&total, device);
  uint64_t kept = total / kKeptShare;
  api.cuMemPoolSetAttribute(pool, TW_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
  return pool;
}

/* While any thread captures a graph, the driver refuses allocations and waits, and gives the
 * capture up, unless the calling thread is in the relaxed mode. */
static _Thread_local int entries;
static _Thread_local int callers_capture_mode;

static int32_t push(void* context) {
  TW_DO("use the device", cuCtxPushCurrent_v2(context));
  if (entries++ > 0) return TW_OK;
  callers_capture_mode = TW_CU_STREAM_CAPTURE_MODE_RELAXED;
  api.cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
  return TW_OK;
}

static void leave(void) {
  if (--entries == 0) api.cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
  void* context = NULL;
  api.cuCtxPopCurrent_v2(&context);
}

static int32_t start_context(tw_gpu* gpu) {
  cuda_state* state = gpu->state;
  if (atomic_load(&state->started)) return TW_OK;
  if (!state->context) {
    TW_DO("open the device", cuDevicePrimaryCtxRetain(&state->context, state->device));
  }
  TW_TRY(push(state->context));
  const int result = api.cuStreamCreate(&gpu->own_stream, TW_CU_STREAM_NON_BLOCKING);
  if (result == TW_CUDA_SUCCESS) state->pool = make_pool(state->device);
  leave();
  atomic_store(&state->started, result == TW_CUDA_SUCCESS);
  return check(result, "make a stream", "");
}

static int32_t enter(tw_gpu* gpu) {
  cuda_state* state = gpu->state;
  if (!atomic_load(&state->started)) {
    pthread_mutex_lock(&state->starting);
    const int32_t status = start_context(gpu);
    pthread_mutex_unlock(&state->starting);
    TW_TRY(status);
  }
  return push(state->context);
}

static bool is_capturing(tw_queue queue) {
  int status = TW_CU_STREAM_CAPTURE_STATUS_NONE;
  /* The default stream waits for the blocking ones, and so is unusable while one is captured. */
  return api.cuStreamIsCapturing(queue.stream, &status) == TW_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
         status != TW_CU_STREAM_CAPTURE_STATUS_NONE;
}

static int32_t refuse_capture(tw_queue queue) {
  if (!is_capturing(queue)) return TW_OK;
  return tw_fail(TW_DEVICE_FAILED,
                 "a call cannot be captured in a graph if it has to wait for the device, as it "
                 "does for an array on the host, an index that is checked, or a size from data");
}

static int32_t wait_for_stream(tw_queue queue) {
  TW_TRY(refuse_capture(queue));
  return check(api.cuStreamSynchronize(queue.stream), "finish its work", "");
}

static int32_t wait_for_all(tw_gpu* gpu) {
  (void)gpu;
  return check(api.cuCtxSynchronize(), "finish its work", "");
}

static int32_t record(tw_queue queue, unsigned flags, void** event) {
  if (!*event) TW_DO("make an event", cuEventCreate(event, flags));
  return check(api.cuEventRecord(*event, queue.stream), "record an event", "");
}

static int32_t mark(tw_queue queue, void** event) {
  return record(queue, TW_CU_EVENT_DEFAULT, event);
}

static int32_t note(tw_queue queue, void** event) {
  return record(queue, TW_CU_EVENT_DISABLE_TIMING, event);
}

/* After a fault nothing runs any more. */
static bool has_passed(void* event, bool waits) {
  return (waits ? api.cuEventSynchronize(event) : api.cuEventQuery(event)) !=
         TW_CUDA_ERROR_NOT_READY;
}

static void forget(void* event) { api.cuEventDestroy_v2(event); }

static int32_t order(tw_queue queue, void* later) {
  void* event = NULL;
  int32_t status = note(queue, &event);
  if (status == TW_OK) status = check(api.cuStreamWaitEvent(later, event, 0), "order streams", "");
  if (event) forget(event);
  return status;
}

static int32_t between(void* start, void* end, double* seconds) {
  float milliseconds = 0;
  TW_DO("read its clock", cuEventElapsedTime(&milliseconds, start, end));
  *seconds = milliseconds * 1e-3;
  return TW_OK;
}

static int32_t allocate(tw_queue queue, size_t bytes, void** memory) {
  const cuda_state* state = queue.gpu->state;
  tw_cuda_address address = 0;
  const int result = state->pool
                         ? api.cuMemAllocFromPoolAsync(&address, bytes, state->pool, queue.stream)
                         : api.cuMemAlloc_v2(&address, bytes);
  if (result != TW_CUDA_SUCCESS) {
    char amount[32];
    snprintf(amount, sizeof amount, "%zu bytes", bytes);
    return check(result, "allocate ", amount);
  }
  *memory = (void*)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
  return TW_OK;
}

static void release(tw_queue queue, void* memory) {
  const cuda_state* state = queue.gpu->state;
  if (state->pool) {
    api.cuMemFreeAsync(address_of(memory), queue.stream);
  } else {
    api.cuStreamSynchronize(queue.stream);
    api.cuMemFree_v2(address_of(memory));
  }
}

static int32_t copy(tw_queue queue, tw_direction direction, void* to, const void* from,
                    size_t bytes) {
  if (direction != TW_WITHIN_DEVICE) TW_TRY(refuse_capture(queue));
  if (direction == TW_TO_DEVICE) {
    TW_DO("copy to the device", cuMemcpyHtoDAsync_v2(address_of(to), from, bytes, queue.stream));
  } else if (direction == TW_TO_HOST) {
    /* It may wait, and so be the first to hear of a launch's fault. */
    TW_DO("finish its work", cuMemcpyDtoHAsync_v2(to, address_of(from), bytes, queue.stream));
  } else {
    TW_DO("copy a tensor",
          cuMemcpyDtoDAsync_v2(address_of(to), address_of(from), bytes, queue.stream));
  }
  return TW_OK;
}

static int32_t fill(tw_queue queue, void* memory, uint64_t value, size_t bytes) {
  const uint32_t low = (uint32_t)value;
  const uint32_t high = (uint32_t)(value >> 32);
  TW_DO("set memory", cuMemsetD32Async(address_of(memory), low, bytes / sizeof low, queue.stream));
  if (high == low) return TW_OK;
  TW_DO("set memory", cuMemsetD32Async(address_of(memory) + sizeof low, high, 1, queue.stream));
  return TW_OK;
}

/* A cubin runs on its own generation, from its own architecture on. The latest is preferred, and
 * PTX, which the driver has to compile, comes last. */
static int32_t load_module(tw_gpu_program* program, const char* image) {
  const tw_gpu_info* info = &program->gpu->info;
  tw_cuda_code first;
  memcpy(&first, image, sizeof first);
  const char* best = NULL;
  size_t bytes = 0;
  int32_t best_rank = 0;
  for (tw_cuda_code code = first; code.bytes > 0; memcpy(&code, image, sizeof code)) {
    image += sizeof code + code.bytes;
    const bool is_of_generation = code.capability / 10 == info->capability / 10;
    const int32_t rank = code.is_ptx ? 1 : is_of_generation ? code.capability : 0;
    if (code.capability > info->capability || rank <= best_rank) continue;
    best = image - code.bytes;
    bytes = (size_t)code.bytes;
    best_rank = rank;
  }
  if (!best) {
    return tw_fail(TW_DEVICE_FAILED,
                   "%s is sm_%d, and cannot run code for sm_%d; compile for 'cuda:sm_%d'",
                   info->name, (int)info->capability, first.capability, (int)info->capability);
  }
  void* aligned = malloc(bytes);
  if (!aligned) return tw_no_host_memory();
  const int result = api.cuModuleLoadData(&program->module, memcpy(aligned, best, bytes));
  free(aligned);
  return check(result, "load the kernel", "");
}

static int32_t load(tw_gpu_program* program, const void* image) {
  TW_TRY(load_module(program, image));
  for (int32_t i = 0; i < program->count; ++i) {
    const tw_gpu_function* function = &program->functions[i];
    TW_TRY(check(api.cuModuleGetFunction(&program->handles[i], program->module, function->name),
                 "load ", function->name));
    if (function->shared_bytes <= kUsualSharedBytes) continue;
    TW_TRY(check(api.cuFuncSetAttribute(program->handles[i],
                                        TW_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                        (int)function->shared_bytes),
                 "give enough shared memory to ", function->name));
  }
  return TW_OK;
}

static void unload(tw_gpu_program* program) {
  if (program->module) api.cuModuleUnload(program->module);
}

static int32_t count_arguments(const tw_launch* work) {
  return work->function->buffers + work->function->scalars + 1;
}

/* Every argument has eight bytes, in `values`. The driver knows how many there are. */
static tw_cuda_node node_of(const tw_launch* work, uint64_t* values, void** arguments) {
  const tw_gpu_function* function = work->function;
  int32_t count = 0;
  for (int32_t i = 0; i < function->buffers; ++i) {
    values[count++] = address_of(work->buffers[i].memory) + work->buffers[i].offset;
  }
  for (int32_t i = 0; i < function->scalars; ++i) values[count++] = work->scalars[i];
  values[count++] = address_of(work->status);
  for (int32_t i = 0; i < count; ++i) arguments[i] = &values[i];
  const int64_t* block = function->block;
  return (tw_cuda_node){work->handle,
                        {work->grid[0], work->grid[1], work->grid[2]},
                        {block[0], block[1], block[2]},
                        function->shared_bytes,
                        arguments};
}

static int32_t launch(tw_queue queue, const tw_launch* work) {
  uint64_t values[count_arguments(work)];
  void* arguments[count_arguments(work)];
  const tw_cuda_node node = node_of(work, values, arguments);
  return check(api.cuLaunchKernel(node.function, node.grid[0], node.grid[1], node.grid[2],
                                  node.block[0], node.block[1], node.block[2], node.shared_bytes,
                                  queue.stream, arguments, NULL),
               "launch ", work->function->name);
}

typedef struct {
  void* graph; /* It owns the nodes, by which the other is changed. */
  void* executable;
  void* nodes[];
} cuda_graph;

static void forget_graph(void* graph) {
  cuda_graph* own = graph;
  if (own->executable) graphs.cuGraphExecDestroy(own->executable);
  if (own->graph) graphs.cuGraphDestroy(own->graph);
  free(own);
}

static void* make_graph(const tw_launch* launches, int32_t count) {
  cuda_graph* made = has_graphs ? calloc(1, sizeof *made + count * sizeof(void*)) : NULL;
  if (!made) return NULL;
  int result = graphs.cuGraphCreate(&made->graph, 0);
  for (int32_t i = 0; i < count && result == TW_CUDA_SUCCESS; ++i) {
    uint64_t values[count_arguments(&launches[i])];
    void* arguments[count_arguments(&launches[i])];
    const tw_cuda_node node = node_of(&launches[i], values, arguments);
    result = graphs.cuGraphAddKernelNode_v2(&made->nodes[i], made->graph,
                                            i > 0 ? &made->nodes[i - 1] : NULL, i > 0, &node);
  }
  if (result == TW_CUDA_SUCCESS)
    result = graphs.cuGraphInstantiateWithFlags(&made->executable, made->graph, 0);
  if (result == TW_CUDA_SUCCESS) return made;
  forget_graph(made);
  return NULL;
}

static int32_t change_graph(void* graph, int32_t position, const tw_launch* work) {
  const cuda_graph* own = graph;
  uint64_t values[count_arguments(work)];
  void* arguments[count_arguments(work)];
  const tw_cuda_node node = node_of(work, values, arguments);
  return check(
      graphs.cuGraphExecKernelNodeSetParams_v2(own->executable, own->nodes[position], &node),
      "launch ", work->function->name);
}

static int32_t start_graph(tw_queue queue, void* graph) {
  return check(graphs.cuGraphLaunch(((cuda_graph*)graph)->executable, queue.stream),
               "launch a graph", "");
}

const tw_driver tw_cuda_driver = {
    .name = "CUDA",
    .open = open_device,
    .enter = enter,
    .leave = leave,
    .wait = wait_for_stream,
    .wait_for_all = wait_for_all,
    .order = order,
    .is_capturing = is_capturing,
    .note = note,
    .has_passed = has_passed,
    .mark = mark,
    .between = between,
    .forget = forget,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .fill = fill,
    .load = load,
    .unload = unload,
    .launch = launch,
    .make_graph = make_graph,
    .change_graph = change_graph,
    .start_graph = start_graph,
    .forget_graph = forget_graph,
};
