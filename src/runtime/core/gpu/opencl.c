/* A device has one context, and one queue that runs in order. */
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"
#include "opencl_api.h"

enum { kMostPlatforms = 32, kMostDevices = 64, kMostDimensions = 16 };

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define TW_POINTER(name, result, ...) result (*name)(__VA_ARGS__);
static struct {
  TW_OPENCL_FUNCTIONS(TW_POINTER)
} api;

typedef struct {
  void* device;
  void* context;
  void* queue;
  bool rounds_division;      /* It can divide and take roots with one rounding, if asked to. */
  pthread_mutex_t launching; /* A kernel holds its arguments, for one launch at a time. */
} opencl_state;

static opencl_state* state_of(tw_queue queue) { return queue.gpu->state; }

static int32_t check(int32_t error, const char* action, const char* subject) {
  if (error == TW_CL_SUCCESS) return TW_OK;
  const char* name = "an error";
#define TW_NAME(constant, value) \
  if (error == (value)) name = #constant;
  TW_OPENCL_ERRORS(TW_NAME)
  const bool memory = error == TW_CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                      error == TW_CL_OUT_OF_HOST_MEMORY || error == TW_CL_INVALID_BUFFER_SIZE;
  return tw_fail(memory ? TW_OUT_OF_MEMORY : TW_DEVICE_FAILED, "%sOpenCL cannot %s%s: %s (%d)",
                 memory ? "out of memory: " : "", action, subject, name, error);
}

#define TW_DO(action, call) TW_TRY(check(api.call, action, ""))

/* Gives their number. A platform that fails has none. */
static int32_t list_devices(void* devices[kMostDevices]) {
  void* platforms[kMostPlatforms];
  uint32_t platform_count = 0;
  if (api.clGetPlatformIDs(kMostPlatforms, platforms, &platform_count) != TW_CL_SUCCESS) return 0;
  const uint64_t types[] = {TW_CL_DEVICE_TYPE_GPU, TW_CL_DEVICE_TYPE_ACCELERATOR,
                            TW_CL_DEVICE_TYPE_CPU};
  int32_t count = 0;
  for (size_t type = 0; type < sizeof types / sizeof *types; ++type) {
    for (uint32_t i = 0; i < platform_count && i < kMostPlatforms; ++i) {
      void* found[kMostDevices];
      uint32_t found_count = 0;
      if (api.clGetDeviceIDs(platforms[i], types[type], kMostDevices, found, &found_count) !=
          TW_CL_SUCCESS) {
        continue;
      }
      for (uint32_t j = 0; j < found_count && j < kMostDevices && count < kMostDevices; ++j) {
        int32_t known = 0; /* A device may have several types. */
        while (known < count && devices[known] != found[j]) ++known;
        if (known == count) devices[count++] = found[j];
      }
    }
  }
  return count;
}

static int32_t describe(opencl_state* state, tw_gpu_info* info) {
  size_t threads = 0;
  size_t block[kMostDimensions] = {0};
  uint32_t units = 0;
  uint64_t shared = 0;
  uint64_t single = 0;
  uint64_t twice = 0;
#define TW_ASK(name, answer)   \
  TW_DO("describe the device", \
        clGetDeviceInfo(state->device, TW_##name, sizeof(answer), &(answer), NULL))
  TW_ASK(CL_DEVICE_NAME, info->name);
  TW_ASK(CL_DEVICE_MAX_WORK_GROUP_SIZE, threads);
  TW_ASK(CL_DEVICE_MAX_WORK_ITEM_SIZES, block);
  TW_ASK(CL_DEVICE_MAX_COMPUTE_UNITS, units);
  TW_ASK(CL_DEVICE_LOCAL_MEM_SIZE, shared);
  TW_ASK(CL_DEVICE_SINGLE_FP_CONFIG, single);
  TW_ASK(CL_DEVICE_DOUBLE_FP_CONFIG, twice);
  info->max_threads = (int64_t)threads;
  for (int axis = 0; axis < 3; ++axis) {
    info->max_block[axis] = (int64_t)block[axis];
    info->max_grid[axis] = INT32_MAX; /* OpenCL states no limit. */
  }
  info->shared_bytes = info->multiprocessor_shared_bytes = (int64_t)shared;
  info->multiprocessors = units;
  info->has_f64 = twice != 0;
  state->rounds_division = (single & TW_CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  return TW_OK;
}

static int32_t make_queue(opencl_state* state) {
  int32_t error = TW_CL_SUCCESS;
  state->context = api.clCreateContext(NULL, 1, &state->device, NULL, NULL, &error);
  TW_TRY(check(error, "open the device", ""));
  state->queue =
      api.clCreateCommandQueue(state->context, state->device, TW_CL_QUEUE_PROFILING_ENABLE, &error);
  if (error != TW_CL_SUCCESS) api.clReleaseContext(state->context);
  return check(error, "open the device", "");
}

static int32_t open_device(tw_gpu* gpu, int32_t index) {
#define TW_SYMBOL(name, ...) #name,
  static const char* const symbols[] = {TW_OPENCL_FUNCTIONS(TW_SYMBOL) NULL};
  static bool bound;
  if (!bound) {
    TW_TRY(tw_gpu_bind("the OpenCL loader", "TILEWRIGHT_OPENCL", "libOpenCL.so.1", symbols, &api));
    bound = true;
  }
  void* devices[kMostDevices];
  const int32_t count = list_devices(devices);
  if (count == 0) {
    return tw_fail(TW_DEVICE_FAILED,
                   "OpenCL finds no device; install a GPU's driver, or PoCL to use the CPU");
  }
  if (index < 0 || index >= count) {
    return tw_fail(TW_DEVICE_FAILED, "there is no OpenCL device %d; the last is 'opencl:%d'", index,
                   count - 1);
  }
  opencl_state* state = calloc(1, sizeof *state);
  if (!state) return tw_no_host_memory();
  state->device = devices[index];
  int32_t status = describe(state, &gpu->info);
  if (status == TW_OK) status = make_queue(state);
  if (status != TW_OK) {
    free(state);
    return status;
  }
  pthread_mutex_init(&state->launching, NULL);
  gpu->state = state;
  return TW_OK;
}

static int32_t wait_for_queue(tw_queue queue) {
  return check(api.clFinish(state_of(queue)->queue), "finish its work", "");
}

static int32_t wait_for_all(tw_gpu* gpu) { return wait_for_queue((tw_queue){gpu, NULL}); }

static int32_t mark(tw_queue queue, void** event) {
  TW_DO("record an event", clEnqueueMarkerWithWaitList(state_of(queue)->queue, 0, NULL, event));
  return TW_OK;
}

static int32_t between(void* start, void* end, double* seconds) {
  void* const events[] = {start, end};
  int64_t nanoseconds[2] = {0};
  for (int i = 0; i < 2; ++i) {
    TW_DO("read its clock", clGetEventProfilingInfo(events[i], TW_CL_PROFILING_COMMAND_END,
                                                    sizeof *nanoseconds, &nanoseconds[i], NULL));
  }
  *seconds = (double)(nanoseconds[1] - nanoseconds[0]) * 1e-9;
  return TW_OK;
}

static void forget(void* event) { api.clReleaseEvent(event); }

static int32_t allocate(tw_queue queue, size_t bytes, void** memory) {
  int32_t error = TW_CL_SUCCESS;
  *memory = api.clCreateBuffer(state_of(queue)->context, TW_CL_MEM_READ_WRITE, bytes, NULL, &error);
  if (error == TW_CL_SUCCESS) return TW_OK;
  char amount[32];
  snprintf(amount, sizeof amount, "%zu bytes", bytes);
  return check(error, "allocate ", amount);
}

/* A buffer lasts until the commands that use it have run. */
static void release(tw_queue queue, void* memory) {
  (void)queue;
  api.clReleaseMemObject(memory);
}

static int32_t copy(tw_queue queue, tw_direction direction, void* to, const void* from,
                    size_t bytes) {
  void* commands = state_of(queue)->queue;
  if (direction == TW_TO_DEVICE) {
    TW_DO("copy to the device",
          clEnqueueWriteBuffer(commands, to, TW_CL_FALSE, 0, bytes, from, 0, NULL, NULL));
  } else if (direction == TW_TO_HOST) {
    TW_DO("copy from the device",
          clEnqueueReadBuffer(commands, (void*)from, TW_CL_FALSE, 0, bytes, to, 0, NULL, NULL));
  } else {
    TW_DO("copy a tensor",
          clEnqueueCopyBuffer(commands, (void*)from, to, 0, 0, bytes, 0, NULL, NULL));
  }
  return TW_OK;
}

static int32_t fill(tw_queue queue, void* memory, uint64_t value, size_t bytes) {
  TW_DO("set memory", clEnqueueFillBuffer(state_of(queue)->queue, memory, &value, sizeof value, 0,
                                          bytes, 0, NULL, NULL));
  return TW_OK;
}

static int32_t fail_to_build(const tw_gpu_program* program) {
  const opencl_state* state = program->gpu->state;
  size_t size = 0;
  api.clGetProgramBuildInfo(program->module, state->device, TW_CL_PROGRAM_BUILD_LOG, 0, NULL,
                            &size);
  char* log = calloc(size + 1, 1);
  if (!log) return tw_no_host_memory();
  api.clGetProgramBuildInfo(program->module, state->device, TW_CL_PROGRAM_BUILD_LOG, size, log,
                            NULL);
  tw_fail(TW_DEVICE_FAILED, "OpenCL cannot compile the kernel for %s:\n%s", program->gpu->info.name,
          log);
  free(log);
  return TW_DEVICE_FAILED;
}

static int32_t load(tw_gpu_program* program, const void* image) {
  const opencl_state* state = program->gpu->state;
  const char* text = image;
  int32_t error = TW_CL_SUCCESS;
  program->module = api.clCreateProgramWithSource(state->context, 1, &text, NULL, &error);
  TW_TRY(check(error, "load the kernel", ""));
  /* Some drivers print their warnings, which a user can do nothing about. */
  const char* options = state->rounds_division
                            ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
                            : "-cl-std=CL1.2 -w";
  error = api.clBuildProgram(program->module, 1, &state->device, options, NULL, NULL);
  if (error == TW_CL_BUILD_PROGRAM_FAILURE) return fail_to_build(program);
  TW_TRY(check(error, "compile the kernel", ""));
  for (int32_t i = 0; i < program->count; ++i) {
    program->handles[i] = api.clCreateKernel(program->module, program->functions[i].name, &error);
    TW_TRY(check(error, "load ", program->functions[i].name));
  }
  return TW_OK;
}

static void unload(tw_gpu_program* program) {
  for (int32_t i = 0; i < program->count; ++i) {
    if (program->handles[i]) api.clReleaseKernel(program->handles[i]);
  }
  if (program->module) api.clReleaseProgram(program->module);
}

/* A buffer cannot be offset as a pointer can, so a slice becomes a buffer of its own, in `parts`.
 * Gives OpenCL's error. */
static int32_t set_arguments(const tw_launch* work, void** parts) {
  const tw_gpu_function* function = work->function;
  int32_t error = TW_CL_SUCCESS;
  uint32_t position = 0;
  for (int32_t i = 0; i < function->buffers && error == TW_CL_SUCCESS; ++i) {
    const tw_gpu_slice* slice = &work->buffers[i];
    void* memory = slice->memory;
    if (slice->bytes > 0) {
      const tw_opencl_region region = {(size_t)slice->offset, (size_t)slice->bytes};
      memory = parts[i] =
          api.clCreateSubBuffer(memory, 0, TW_CL_BUFFER_CREATE_TYPE_REGION, &region, &error);
    }
    if (error != TW_CL_SUCCESS) break;
    error = api.clSetKernelArg(work->handle, position++, sizeof memory, &memory);
  }
  for (int32_t i = 0; i < function->scalars && error == TW_CL_SUCCESS; ++i) {
    error = api.clSetKernelArg(work->handle, position++, sizeof(int64_t), &work->scalars[i]);
  }
  if (error != TW_CL_SUCCESS || !function->checked) return error;
  return api.clSetKernelArg(work->handle, position, sizeof work->status, &work->status);
}

/* A kernel may allow less than its device does. Some drivers report less than they allow, so this
 * is asked only once a launch has failed. */
static int32_t check_kernel_limits(const tw_gpu* gpu, const tw_launch* work) {
  const opencl_state* state = gpu->state;
  const tw_gpu_function* function = work->function;
  const int64_t threads = function->block[0] * function->block[1] * function->block[2];
  size_t most_threads = SIZE_MAX;
  uint64_t bytes = 0;
  api.clGetKernelWorkGroupInfo(work->handle, state->device, TW_CL_KERNEL_WORK_GROUP_SIZE,
                               sizeof most_threads, &most_threads, NULL);
  api.clGetKernelWorkGroupInfo(work->handle, state->device, TW_CL_KERNEL_LOCAL_MEM_SIZE,
                               sizeof bytes, &bytes, NULL);
  if (bytes > (uint64_t)gpu->info.shared_bytes) {
    return tw_fail(TW_DEVICE_FAILED,
                   "cannot launch '%s': as its driver compiles it, it needs %llu bytes of shared "
                   "memory, and %s has %lld; take smaller tiles",
                   function->name, (unsigned long long)bytes, gpu->info.name,
                   (long long)gpu->info.shared_bytes);
  }
  if ((size_t)threads <= most_threads) return TW_OK;
  return tw_fail(TW_DEVICE_FAILED,
                 "cannot launch '%s': it has %lld threads in a block, and %s has the registers for "
                 "%zu of them; take fewer threads, or smaller tiles",
                 function->name, (long long)threads, gpu->info.name, most_threads);
}

static int32_t launch(tw_queue queue, const tw_launch* work) {
  opencl_state* state = state_of(queue);
  const tw_gpu_function* function = work->function;
  size_t block[3];
  size_t all[3];
  for (int axis = 0; axis < 3; ++axis) {
    block[axis] = (size_t)function->block[axis];
    all[axis] = block[axis] * (size_t)work->grid[axis];
  }
  void* parts[function->buffers + 1];
  for (int32_t i = 0; i < function->buffers; ++i) parts[i] = NULL;

  pthread_mutex_lock(&state->launching);
  int32_t error = set_arguments(work, parts);
  if (error == TW_CL_SUCCESS) {
    error =
        api.clEnqueueNDRangeKernel(state->queue, work->handle, 3, NULL, all, block, 0, NULL, NULL);
  }
  pthread_mutex_unlock(&state->launching);

  for (int32_t i = 0; i < function->buffers; ++i) {
    if (parts[i]) release(queue, parts[i]);
  }
  if (error == TW_CL_INVALID_WORK_GROUP_SIZE || error == TW_CL_OUT_OF_RESOURCES)
    TW_TRY(check_kernel_limits(queue.gpu, work));
  if (error == TW_CL_SUCCESS) error = api.clFlush(state->queue);
  return check(error, "launch ", function->name);
}

const tw_driver tw_opencl_driver = {
    .name = "OpenCL",
    .open = open_device,
    .wait = wait_for_queue,
    .wait_for_all = wait_for_all,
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
};
