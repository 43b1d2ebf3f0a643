/* All that is alike for both drivers, but for calls. */

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static tw_gpu* opened;

int32_t tw_gpu_bind(const char* what, const char* variable, const char* file,
                    const char* const* symbols, void* table) {
  const char* chosen = getenv(variable);
  if (chosen && *chosen) file = chosen;
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    return tw_fail(TW_DEVICE_FAILED, "%s was not found (%s); install it, or set %s to its path",
                   what, dlerror(), variable);
  }
  for (size_t i = 0; symbols[i]; ++i) {
    void* function = dlsym(library, symbols[i]);
    if (!function) {
      return tw_fail(TW_DEVICE_FAILED, "%s is too old: %s lacks %s", what, file, symbols[i]);
    }
    memcpy((char*)table + i * sizeof function, &function, sizeof function);
  }
  return TW_OK;
}

static void before_fork(void) { pthread_mutex_lock(&opening); }
static void in_parent(void) { pthread_mutex_unlock(&opening); }

static void in_child(void) {
  for (tw_gpu* gpu = opened; gpu; gpu = gpu->next) gpu->inherited = true;
  pthread_mutex_unlock(&opening);
}

static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }

void tw_gpu_watch_forks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
}

static int32_t refuse_after_fork(const tw_driver* driver) {
  return tw_fail(TW_DEVICE_FAILED,
                 "%s cannot be used in a process that was forked after it was opened; start "
                 "the process afresh, as multiprocessing's 'spawn' does",
                 driver->name);
}

static int32_t find_or_open(const tw_driver* driver, int32_t index, tw_gpu** found) {
  for (tw_gpu* gpu = opened; gpu; gpu = gpu->next) {
    if (gpu->driver != driver) continue;
    if (gpu->inherited) return refuse_after_fork(driver);
    if (gpu->index != index) continue;
    *found = gpu;
    return TW_OK;
  }
  tw_gpu* gpu = calloc(1, sizeof *gpu);
  if (!gpu) return tw_no_host_memory();
  *gpu = (tw_gpu){.driver = driver, .index = index, .next = opened};
  const int32_t status = driver->open(gpu, index);
  if (status != TW_OK) {
    free(gpu);
    return status;
  }
  *found = opened = gpu;
  return TW_OK;
}

int32_t tw_gpu_open(tw_gpu_api api, int32_t index, tw_gpu** gpu) {
  tw_gpu_watch_forks();
  tw_clear_error();
  pthread_mutex_lock(&opening);
  const int32_t status =
      find_or_open(api == TW_CUDA ? &tw_cuda_driver : &tw_opencl_driver, index, gpu);
  pthread_mutex_unlock(&opening);
  return status;
}

const tw_gpu_info* tw_gpu_describe(const tw_gpu* gpu) { return &gpu->info; }

static int32_t enter(tw_gpu* gpu) {
  if (gpu->inherited) return refuse_after_fork(gpu->driver);
  return gpu->driver->enter ? gpu->driver->enter(gpu) : TW_OK;
}

int32_t tw_gpu_enter(tw_queue queue) {
  tw_clear_error();
  if (queue.stream && queue.gpu->driver != &tw_cuda_driver) {
    return tw_fail(TW_DEVICE_FAILED, "only a kernel for CUDA takes a stream");
  }
  return enter(queue.gpu);
}

int32_t tw_gpu_leave(tw_gpu* gpu, int32_t status) {
  if (gpu->driver->leave) gpu->driver->leave();
  return status;
}

int32_t tw_gpu_own_queue(tw_gpu* gpu, tw_queue* queue) {
  TW_TRY(tw_gpu_enter((tw_queue){gpu, NULL}));
  *queue = (tw_queue){gpu, gpu->own_stream};
  return tw_gpu_leave(gpu, TW_OK);
}

bool tw_gpu_is_capturing(tw_queue queue) {
  const tw_driver* driver = queue.gpu->driver;
  if (!driver->is_capturing || enter(queue.gpu) != TW_OK) return false;
  const bool is_capturing = driver->is_capturing(queue);
  tw_gpu_leave(queue.gpu, TW_OK);
  return is_capturing;
}

int32_t tw_gpu_note(tw_queue queue, void** event) {
  TW_TRY(tw_gpu_enter(queue));
  *event = NULL;
  return tw_gpu_leave(queue.gpu, queue.gpu->driver->note(queue, event));
}

bool tw_gpu_has_passed(tw_gpu* gpu, void* event) {
  if (enter(gpu) != TW_OK) return true;
  const bool has_passed = gpu->driver->has_passed(event, false);
  if (has_passed) gpu->driver->forget(event);
  tw_gpu_leave(gpu, TW_OK);
  return has_passed;
}

int32_t tw_gpu_wait(tw_queue queue) {
  TW_TRY(tw_gpu_enter(queue));
  return tw_gpu_leave(queue.gpu, queue.gpu->driver->wait(queue));
}

int32_t tw_gpu_wait_for_all(tw_gpu* gpu) {
  TW_TRY(tw_gpu_enter((tw_queue){gpu, NULL}));
  return tw_gpu_leave(gpu, gpu->driver->wait_for_all(gpu));
}

int32_t tw_gpu_order(tw_queue queue, void* later) {
  if (later == queue.stream) return TW_OK;
  TW_TRY(tw_gpu_enter((tw_queue){queue.gpu, later ? later : queue.stream}));
  return tw_gpu_leave(queue.gpu, queue.gpu->driver->order(queue, later));
}

int32_t tw_gpu_time(tw_queue queue, int32_t (*add_work)(void*), void* argument, double* seconds) {
  TW_TRY(tw_gpu_enter(queue));
  const tw_driver* driver = queue.gpu->driver;
  void* start = NULL;
  void* end = NULL;
  int32_t status = driver->mark(queue, &start);
  if (status == TW_OK) status = add_work(argument);
  if (status == TW_OK) status = driver->mark(queue, &end);
  if (status == TW_OK) status = driver->wait(queue);
  if (status == TW_OK) status = driver->between(start, end, seconds);
  if (start) driver->forget(start);
  if (end) driver->forget(end);
  return tw_gpu_leave(queue.gpu, status);
}

int32_t tw_gpu_take(tw_queue queue, int64_t bytes, void** memory) {
  /* Neither driver allocates nothing, and `fill` writes eight bytes. */
  return queue.gpu->driver->allocate(queue, bytes < 8 ? 8 : (size_t)bytes, memory);
}

int32_t tw_gpu_allocate(tw_queue queue, int64_t bytes, void** memory) {
  TW_TRY(tw_gpu_enter(queue));
  return tw_gpu_leave(queue.gpu, tw_gpu_take(queue, bytes, memory));
}

void tw_gpu_release(tw_queue queue, void* memory) {
  if (!memory || enter(queue.gpu) != TW_OK) return;
  queue.gpu->driver->release(queue, memory);
  tw_gpu_leave(queue.gpu, TW_OK);
}

int32_t tw_gpu_copy(tw_queue queue, tw_direction direction, void* to, const void* from,
                    int64_t bytes) {
  if (bytes == 0) return TW_OK;
  TW_TRY(tw_gpu_enter(queue));
  const tw_driver* driver = queue.gpu->driver;
  int32_t status = driver->copy(queue, direction, to, from, (size_t)bytes);
  if (status == TW_OK && direction != TW_WITHIN_DEVICE) status = driver->wait(queue);
  return tw_gpu_leave(queue.gpu, status);
}

int32_t tw_gpu_load(tw_gpu* gpu, const void* image, const tw_gpu_function* functions, int32_t count,
                    tw_gpu_program** program) {
  TW_TRY(tw_gpu_enter((tw_queue){gpu, NULL}));
  tw_gpu_program* made = calloc(1, sizeof *made + count * sizeof(void*));
  if (!made) return tw_gpu_leave(gpu, tw_no_host_memory());
  made->gpu = gpu;
  made->functions = functions;
  made->count = count;
  const int32_t status = count > 0 ? gpu->driver->load(made, image) : TW_OK;
  if (status == TW_OK) {
    *program = made;
  } else {
    gpu->driver->unload(made);
    free(made);
  }
  return tw_gpu_leave(gpu, status);
}

void tw_gpu_unload(tw_gpu_program* program) {
  if (!program) return;
  tw_gpu* gpu = program->gpu;
  if (enter(gpu) == TW_OK) {
    gpu->driver->unload(program);
    tw_gpu_leave(gpu, TW_OK);
  }
  free(program);
}
