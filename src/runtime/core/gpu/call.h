/* One call on a device. */
#pragma once

#include "../context.h"
#include "driver.h"

typedef struct {
  tw_context context; /* First, so that a host part's context is the call. */
  tw_queue queue;
  bool must_wait; /* The device has been given host memory. */
  /* Of the module that is running. */
  const tw_gpu_program* program;
  void* status; /* Where device functions note a failed check. Null until one may. */
} tw_call;

/* Adds work on `tensors`, which are now all in the device's memory. */
typedef int32_t (*tw_call_work)(tw_call* call, const tw_gpu_slice* tensors, const void* argument);

/* Around `work`, it copies each tensor that is on the host or not aligned. It waits for the device
 * only where it must, to copy an array from or to the host. */
int32_t tw_gpu_call_with(tw_queue queue, const tw_gpu_tensor* tensors, int32_t count,
                         tw_call_work work, const void* argument);

/* Runs a module's host part within a call. If the module has checks, it waits for them. */
int32_t tw_gpu_run_module(tw_call* call, const tw_gpu_program* program, tw_entry entry,
                          const tw_gpu_slice* tensors, const int64_t* sizes);
