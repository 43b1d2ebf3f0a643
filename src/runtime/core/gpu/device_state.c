#include "device_state.h"

#include <stdlib.h>

#include "visits.h"

typedef struct {
  tw_device_state base;
  const tw_state_layout* layout;
  tw_queue queue; /* Of the latest call. */
  tw_visits visits;
  /* Two for each tensor, as its offsets are. One that is changed in place has only the first. */
  void* memory[];
} gpu_state;

static gpu_state* own(tw_state* state) { return (gpu_state*)*tw_state_on_device(state); }

static bool has_two_places(const tw_state_tensor* tensor) {
  return tensor->offsets[0] != tensor->offsets[1];
}

/* On the host, a place reaches to the next. */
static int64_t bytes_of(const tw_state_layout* layout, int32_t place) {
  const int64_t start = layout->tensors[place / 2].offsets[place % 2];
  int64_t end = layout->bytes;
  for (int32_t other = 0; other < 2 * layout->tensor_count; ++other) {
    const int64_t offset = layout->tensors[other / 2].offsets[other % 2];
    if (offset > start && offset < end) end = offset;
  }
  return (end - start + 8) / 8 * 8;
}

static void release(gpu_state* state) {
  tw_gpu* gpu = state->queue.gpu;
  tw_end_visits(&state->visits, gpu);
  for (int32_t i = 0; i < 2 * state->layout->tensor_count; ++i) {
    if (state->memory[i]) gpu->driver->release((tw_queue){gpu, gpu->own_stream}, state->memory[i]);
  }
  free(state);
}

static void destroy(tw_device_state* base) {
  gpu_state* state = (gpu_state*)base;
  tw_gpu* gpu = state->queue.gpu;
  if (tw_gpu_enter((tw_queue){gpu, NULL}) != TW_OK) {
    free(state);
    return;
  }
  release(state);
  tw_gpu_leave(gpu, TW_OK);
}

static int32_t copy(tw_device_state* base, tw_device_state** made);

/* It holds what `from` does, or else zeros. */
static int32_t create(const tw_state_layout* layout, tw_queue queue, const gpu_state* from,
                      tw_device_state** made) {
  gpu_state* state = calloc(1, sizeof *state + 2 * sizeof(void*) * layout->tensor_count);
  if (!state) return tw_no_host_memory();
  *state = (gpu_state){{copy, destroy}, layout, queue};
  const tw_driver* driver = queue.gpu->driver;
  int32_t status = TW_OK;
  for (int32_t i = 0; i < 2 * layout->tensor_count && status == TW_OK; ++i) {
    if (i % 2 == 1 && !has_two_places(&layout->tensors[i / 2])) continue;
    const int64_t bytes = bytes_of(layout, i);
    status = tw_gpu_take(queue, bytes, &state->memory[i]);
    if (status != TW_OK) break;
    status = from ? driver->copy(queue, TW_WITHIN_DEVICE, state->memory[i], from->memory[i], bytes)
                  : driver->fill(queue, state->memory[i], 0, bytes);
  }
  const int32_t waited = driver->wait(queue);
  if (status == TW_OK && waited == TW_OK) {
    *made = &state->base;
    return TW_OK;
  }
  release(state);
  return status != TW_OK ? status : waited;
}

static int32_t copy(tw_device_state* base, tw_device_state** made) {
  gpu_state* state = (gpu_state*)base;
  tw_gpu* gpu = state->queue.gpu;
  TW_TRY(tw_gpu_enter((tw_queue){gpu, NULL}));
  tw_end_visits(&state->visits, gpu);
  return tw_gpu_leave(gpu, create(state->layout, (tw_queue){gpu, gpu->own_stream}, state, made));
}

int32_t tw_begin_state(const tw_plan* plan, tw_state* state, tw_queue queue) {
  const tw_driver* driver = queue.gpu->driver;
  if (driver->is_capturing && driver->is_capturing(queue)) {
    return tw_fail(TW_BAD_ARGUMENT,
                   "a call with a state cannot be captured in a graph, since each must move it on");
  }
  if (!own(state)) return create(&plan->state, queue, NULL, tw_state_on_device(state));
  gpu_state* held = own(state);
  if (held->queue.gpu != queue.gpu) {
    return tw_fail(TW_BAD_ARGUMENT,
                   "the state is on device %d, and the call's tensors on device %d",
                   held->queue.gpu->index, queue.gpu->index);
  }
  if (held->queue.stream != queue.stream || queue.stream == TW_THREADS_STREAM)
    tw_end_visits(&held->visits, queue.gpu);
  held->queue = queue;
  return TW_OK;
}

int32_t tw_end_state(tw_state* state, tw_queue queue) {
  return tw_note_visit(&own(state)->visits, queue);
}

void* tw_state_memory(tw_state* state, int64_t place) {
  const gpu_state* held = own(state);
  const bool is_second =
      has_two_places(&held->layout->tensors[place / 2]) && tw_state_turn(state, place);
  return held->memory[place / 2 * 2 + is_second];
}
