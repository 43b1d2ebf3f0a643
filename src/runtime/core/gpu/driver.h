/* What CUDA and OpenCL each supply, and what they share. */
#pragma once

#include <pthread.h>
#include <stddef.h>

#include "gpu.h"

typedef struct {
  const tw_gpu_function* function;
  void* handle;
  const int64_t* grid;
  const tw_gpu_slice* buffers;
  const int64_t* scalars;
  void* status;
} tw_launch;

/* All but `open` are called between `enter` and `leave`. */
typedef struct {
  const char* name;
  /* Fills in the description and the state. No two run at once. */
  int32_t (*open)(tw_gpu* gpu, int32_t index);
  /* Both are null if no call depends on a thread's state. */
  int32_t (*enter)(tw_gpu* gpu);
  void (*leave)(void);

  int32_t (*wait)(tw_queue queue);
  int32_t (*wait_for_all)(tw_gpu* gpu);
  /* These four are null where there are no streams. */
  int32_t (*order)(tw_queue queue, void* later);
  bool (*is_capturing)(tw_queue queue);
  int32_t (*note)(tw_queue queue, void** event); /* It reuses an event that is not null. */
  bool (*has_passed)(void* event, bool waits);
  /* An event notes when the queue reaches it. */
  int32_t (*mark)(tw_queue queue, void** event);
  int32_t (*between)(void* start, void* end, double* seconds);
  void (*forget)(void* event);

  int32_t (*allocate)(tw_queue queue, size_t bytes, void** memory);
  void (*release)(tw_queue queue, void* memory);
  /* The host's side is in use until the queue has been waited for. */
  int32_t (*copy)(tw_queue queue, tw_direction direction, void* to, const void* from, size_t bytes);
  /* Sets eight bytes to any value, or a multiple of eight to 0. It uses no host memory later. */
  int32_t (*fill)(tw_queue queue, void* memory, uint64_t value, size_t bytes);

  int32_t (*load)(tw_gpu_program* program, const void* image);
  /* It also takes a program whose loading failed. */
  void (*unload)(tw_gpu_program* program);
  int32_t (*launch)(tw_queue queue, const tw_launch* launch);

  /* A graph is a row of launches that start with one call. These are null where there are none. */
  /* It gives null if this device or driver cannot make one. */
  void* (*make_graph)(const tw_launch* launches, int32_t count);
  /* Gives one of them another grid and other arguments, from the graph's next start on. */
  int32_t (*change_graph)(void* graph, int32_t position, const tw_launch* launch);
  int32_t (*start_graph)(tw_queue queue, void* graph);
  void (*forget_graph)(void* graph);
} tw_driver;

extern const tw_driver tw_cuda_driver;
extern const tw_driver tw_opencl_driver;

struct tw_gpu {
  const tw_driver* driver;
  int32_t index;
  tw_gpu_info info;
  void* state;
  void* own_stream; /* It is made when the device is first entered. */
  bool inherited;   /* From the parent of a fork, whose driver's threads are gone. */
  tw_gpu* next;
};

struct tw_gpu_program {
  tw_gpu* gpu;
  const tw_gpu_function* functions;
  int32_t count;
  void* module;
  void* handles[]; /* One for each function. */
};

/* Begins a call on this thread. If it succeeds, `tw_gpu_leave` must follow. */
int32_t tw_gpu_enter(tw_queue queue);
/* Gives `status`. */
int32_t tw_gpu_leave(tw_gpu* gpu, int32_t status);
/* The same as `tw_gpu_allocate`, once entered. */
int32_t tw_gpu_take(tw_queue queue, int64_t bytes, void** memory);

/* Opens the file that the environment's `variable` names, or else `file`. `table` is a struct with
 * a function pointer for each of `symbols`, which ends in a null. */
int32_t tw_gpu_bind(const char* what, const char* variable, const char* file,
                    const char* const* symbols, void* table);
