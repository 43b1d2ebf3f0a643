/* All of a call's memory is allocated and released in the order of its stream, so calls share
 * nothing, and one may return long before it has run. */
#include "call.h"

#include <inttypes.h>
#include <string.h>

int32_t tw_gpu_reserve(tw_context* context, int64_t bytes) {
  void* memory = NULL;
  TW_TRY(tw_gpu_take(((tw_call*)context)->queue, bytes, &memory));
  context->call.base = memory;
  return TW_OK;
}

void* tw_gpu_stream(tw_context* context) { return ((tw_call*)context)->queue.stream; }

int32_t tw_gpu_launch(tw_context* context, void* stream, int32_t function, const int64_t grid[3],
                      const tw_gpu_slice* buffers, const int64_t* scalars) {
  tw_call* call = (tw_call*)context;
  tw_gpu* gpu = call->queue.gpu;
  const tw_queue queue = {gpu, stream};
  const tw_gpu_function* launched = &call->program->functions[function];
  if (grid[0] <= 0 || grid[1] <= 0 || grid[2] <= 0) return TW_OK;
  for (int axis = 0; axis < 3; ++axis) {
    if (grid[axis] <= gpu->info.max_grid[axis]) continue;
    return tw_fail(
        TW_DEVICE_FAILED,
        "cannot launch '%s': it needs %" PRId64 " blocks along %c, and %s takes %" PRId64,
        launched->name, grid[axis], "xyz"[axis], gpu->info.name, gpu->info.max_grid[axis]);
  }
  if (launched->checked && !call->status) {
    TW_TRY(tw_gpu_take(queue, sizeof(int32_t), &call->status));
    TW_TRY(gpu->driver->set(queue, call->status, 0));
  }
  const tw_launch launch = {launched,    call->program->handles[function], grid, buffers, scalars,
                            call->status};
  return gpu->driver->launch(queue, &launch);
}

static bool needs_copy(const tw_gpu* gpu, const tw_gpu_tensor* tensor) {
  if (tensor->on_host) return true;
  /* A `cl_mem` is no address, and what it stands for is aligned. */
  return gpu->driver == &tw_cuda_driver && (uintptr_t)tensor->data % TW_GPU_ALIGNMENT != 0;
}

static int32_t copy_in(tw_call* call, const tw_gpu_tensor* tensor, void** copy) {
  const tw_driver* driver = call->queue.gpu->driver;
  const size_t bytes = (size_t)tensor->bytes;
  TW_TRY(tw_gpu_take(call->queue, tensor->bytes, copy));
  if ((tensor->written && !tensor->updated) || bytes == 0) return TW_OK;
  if (!tensor->on_host) {
    return driver->copy(call->queue, TW_WITHIN_DEVICE, *copy, tensor->data, bytes);
  }
  /* A number among device tensors should not make the caller wait. */
  uint64_t number = 0;
  if (bytes <= sizeof number) {
    memcpy(&number, tensor->data, bytes);
    return driver->set(call->queue, *copy, number);
  }
  call->must_wait = true;
  return driver->copy(call->queue, TW_TO_DEVICE, *copy, tensor->data, bytes);
}

static int32_t copy_out(tw_call* call, const tw_gpu_tensor* tensor, const void* copy) {
  if (!tensor->written || tensor->bytes == 0) return TW_OK;
  call->must_wait |= tensor->on_host;
  return call->queue.gpu->driver->copy(call->queue, tensor->on_host ? TW_TO_HOST : TW_WITHIN_DEVICE,
                                       tensor->data, copy, (size_t)tensor->bytes);
}

int32_t tw_gpu_run_module(tw_call* call, const tw_gpu_program* program, tw_entry entry,
                          const tw_gpu_slice* tensors, const int64_t* sizes) {
  const tw_driver* driver = call->queue.gpu->driver;
  call->program = program;
  int32_t status = entry(&call->context, (void* const*)tensors, sizes);
  int32_t failed_check = 0;
  if (status == TW_OK && call->status) {
    status = driver->copy(call->queue, TW_TO_HOST, &failed_check, call->status, sizeof(int32_t));
    if (status == TW_OK) status = driver->wait(call->queue);
  }
  if (call->context.call.base) driver->release(call->queue, call->context.call.base);
  if (call->status) driver->release(call->queue, call->status);
  call->context.call.base = NULL;
  call->status = NULL;
  return status != TW_OK ? status : failed_check;
}

/* Whether or not it fails, `copies` has what was allocated. */
static int32_t add_work(tw_call* call, const tw_gpu_tensor* tensors, int32_t count, void** copies,
                        tw_call_work work, const void* argument) {
  tw_gpu_slice slices[count + 1];
  for (int32_t i = 0; i < count; ++i) {
    if (needs_copy(call->queue.gpu, &tensors[i])) TW_TRY(copy_in(call, &tensors[i], &copies[i]));
    slices[i] = (tw_gpu_slice){copies[i] ? copies[i] : tensors[i].data};
  }
  TW_TRY(work(call, slices, argument));
  for (int32_t i = 0; i < count; ++i) {
    if (copies[i]) TW_TRY(copy_out(call, &tensors[i], copies[i]));
  }
  return TW_OK;
}

int32_t tw_gpu_call_with(tw_queue queue, const tw_gpu_tensor* tensors, int32_t count,
                         tw_call_work work, const void* argument) {
  tw_call call = {.queue = queue};
  const tw_driver* driver = queue.gpu->driver;
  TW_TRY(tw_gpu_enter(queue));

  void* copies[count + 1];
  memset(copies, 0, sizeof copies);
  const int32_t added = add_work(&call, tensors, count, copies, work, argument);
  for (int32_t i = 0; i < count; ++i) {
    if (copies[i]) driver->release(queue, copies[i]);
  }
  const int32_t waited = call.must_wait ? driver->wait(queue) : TW_OK;

  driver->leave(queue.gpu);
  return added != TW_OK ? added : waited;
}
