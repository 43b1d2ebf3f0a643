/* GPUs, through CUDA's driver or OpenCL's loader. Each is opened when first needed and never
 * linked. All of this is safe from many threads, and tells `tw_error` why it failed. */
#pragma once

#include <stdbool.h>

#include "../core.h"
#include "../error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A status beside those of "core.h". */
enum { TW_DEVICE_FAILED = -2 };

/* Devices */

typedef enum { TW_OPENCL, TW_CUDA } tw_gpu_api;
/* It lasts as long as the process. */
typedef struct tw_gpu tw_gpu;

/* A figure that the device does not report is 0. */
typedef struct {
  char name[256];
  int64_t capability;     /* 90 for sm_90. */
  int64_t driver_version; /* 12040 for CUDA 12.4. */
  int64_t max_threads;
  int64_t max_block[3];
  int64_t max_grid[3];
  int64_t shared_bytes;
  int64_t warp_size;
  int64_t multiprocessors;
  int64_t multiprocessor_threads;
  int64_t multiprocessor_registers;
  int64_t multiprocessor_shared_bytes;
  bool has_f64;
} tw_gpu_info;

/* OpenCL's devices are counted over all platforms, GPUs first. */
int32_t tw_gpu_open(tw_gpu_api api, int32_t index, tw_gpu** gpu);
const tw_gpu_info* tw_gpu_describe(const tw_gpu* gpu);
/* As `tw_pool_watch_forks`, for the devices. */
void tw_gpu_watch_forks(void);

/* Work in one queue runs in order, and mostly after the function that adds it has returned. */
typedef struct {
  tw_gpu* gpu;
  /* A `CUstream` of the device's primary context, or null for the default one. Under OpenCL a
   * device has one queue, and this is null. */
  void* stream;
} tw_queue;

/* The handle of the stream that each thread has to itself. */
#define TW_THREADS_STREAM ((void*)2)

/* The runtime's own, in which it loads kernels. It waits for no other, and is never captured. */
int32_t tw_gpu_own_queue(tw_gpu* gpu, tw_queue* queue);
/* Whether its work goes into a graph, which may run at any later time. */
bool tw_gpu_is_capturing(tw_queue queue);

/* For CUDA alone: gives an event that passes when the work that is in the queue now has run. */
int32_t tw_gpu_note(tw_queue queue, void** event);
/* Releases the event if it has. */
bool tw_gpu_has_passed(tw_gpu* gpu, void* event);

int32_t tw_gpu_wait(tw_queue queue);
/* Waits for the work of every stream, and so ends any capture that is under way. */
int32_t tw_gpu_wait_for_all(tw_gpu* gpu);
/* Makes what is added to the stream `later` run after what `queue` holds now. */
int32_t tw_gpu_order(tw_queue queue, void* later);

/* Gives the time on the device's clock that the work added by `add_work` takes, once it is done.
 * A status from `add_work` is passed on. */
int32_t tw_gpu_time(tw_queue queue, int32_t (*add_work)(void*), void* argument, double* seconds);

/* Memory: a `CUdeviceptr` or a `cl_mem`. It lives from one place in a queue to another. */

/* Device functions count on buffers that start at a multiple of this. */
enum { TW_GPU_ALIGNMENT = 16 };

typedef enum { TW_TO_DEVICE, TW_TO_HOST, TW_WITHIN_DEVICE } tw_direction;

int32_t tw_gpu_allocate(tw_queue queue, int64_t bytes, void** memory);
void tw_gpu_release(tw_queue queue, void* memory);
/* Host memory is free again when it returns. */
int32_t tw_gpu_copy(tw_queue queue, tw_direction direction, void* to, const void* from,
                    int64_t bytes);

/* Programs */

typedef struct {
  const char* name;
  int64_t block[3];
  int64_t shared_bytes;
  /* Its arguments, in order: buffers, 64-bit integers, and where to note a failed check. */
  int32_t buffers;
  int32_t scalars;
  bool checked;
} tw_gpu_function;

typedef struct tw_gpu_program tw_gpu_program;

/* A CUDA image is a row of these, each followed by its bytes. The last has none. */
typedef struct {
  int32_t capability;
  int32_t is_ptx; /* It ends in a null, and serves all later architectures. Else it is a cubin. */
  int64_t bytes;
} tw_cuda_code;

/* `image` is such a row, or OpenCL C that ends in a null. `functions` must outlive the program. */
int32_t tw_gpu_load(tw_gpu* gpu, const void* image, const tw_gpu_function* functions, int32_t count,
                    tw_gpu_program** program);
/* Its launches must have run. */
void tw_gpu_unload(tw_gpu_program* program);

typedef struct {
  void* data;
  int64_t bytes;
  bool on_host;
  bool written;
  bool updated; /* It is written, and what it held before counts too. */
} tw_gpu_tensor;

/* What a host part calls, with the context that it was given. */

typedef struct {
  void* memory;
  int64_t offset; /* In bytes. */
  int64_t bytes;  /* 0 for all of the memory, where the offset is 0 too. */
} tw_gpu_slice;

/* Allocates what `tw_call_arena` will give, for this call alone. */
int32_t tw_gpu_reserve(tw_context* context, int64_t bytes);
void* tw_gpu_stream(tw_context* context);
/* Launches nothing if the grid is empty. */
int32_t tw_gpu_launch(tw_context* context, void* stream, int32_t function, const int64_t grid[3],
                      const tw_gpu_slice* buffers, const int64_t* scalars);

#ifdef __cplusplus
}
#endif
