#include "state.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os.h"

struct tilewright_state {
  const tw_plan* plan;
  _Atomic pid_t holder; /* The process one of whose threads is using it, or 0. */
  /* It has room for the largest sizes, and takes pages only as they are written. */
  char* memory;
  tw_device_state* on_device;
  _Atomic int64_t length;
  int turn;         /* Which of each tensor's offsets holds its value. */
  bool is_used;     /* If not, the next call may give it any shapes. */
  bool is_torn;     /* A fork or a device stopped a change in the middle. */
  int64_t values[]; /* Those of the latest call. */
};

/* A mutex would stay held in the child of a fork. */
static void lock(tw_state* state) {
  enum { kPauseMicroseconds = 50 };
  const pid_t self = getpid();
  for (;;) {
    pid_t holder = state->holder;
    if (holder != self && atomic_compare_exchange_strong(&state->holder, &holder, self)) {
      state->is_torn |= holder != 0;
      return;
    }
    usleep(kPauseMicroseconds);
  }
}

static void unlock(tw_state* state) { state->holder = 0; }

static size_t bytes_of_values(const tw_plan* plan) {
  return (size_t)(plan->size_count + plan->formula_count) * sizeof(int64_t);
}

int32_t tw_state_create(const tw_plan* plan, tw_state** state) {
  tw_clear_error();
  if (plan->state.tensor_count == 0) {
    return tw_fail(TW_BAD_ARGUMENT, "the model keeps no state, since it was compiled without one");
  }
  tw_state* made = calloc(1, sizeof *made + bytes_of_values(plan));
  if (!made) return tw_no_host_memory();
  made->memory = mmap(NULL, (size_t)plan->state.bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (made->memory == MAP_FAILED) {
    free(made);
    return tw_fail(TW_OUT_OF_MEMORY, "out of memory for a state of %" PRId64 " bytes",
                   plan->state.bytes);
  }
  made->plan = plan;
  *state = made;
  return TW_OK;
}

void tw_state_destroy(tw_state* state) {
  if (!state) return;
  if (state->on_device) state->on_device->destroy(state->on_device);
  munmap(state->memory, (size_t)state->plan->state.bytes);
  free(state);
}

int64_t tw_state_length(const tw_state* state) { return state->length; }

void* tw_state_address(const tw_state* state, int64_t place) {
  return state->memory + state->plan->state.tensors[place / 2].offsets[tw_state_turn(state, place)];
}

int tw_state_turn(const tw_state* state, int64_t place) { return (int)((state->turn + place) % 2); }

tw_device_state** tw_state_on_device(tw_state* state) { return &state->on_device; }

/* Only as much as it holds, since the room after that has no pages. */
static void copy_tensor(const tw_state* from, int64_t number, tw_state* to) {
  const tw_state_tensor* tensor = &from->plan->state.tensors[number];
  const int32_t cut = tensor->room > 0 ? tensor->growing_axis : -1;
  int64_t lines = 1;
  int64_t step = tensor->element_bytes;
  for (int32_t axis = 0; axis < tensor->rank; ++axis) {
    if (axis != cut) *(axis < cut ? &lines : &step) *= from->values[tensor->extents[axis]];
  }
  const char* source = tw_state_address(from, 2 * number);
  char* target = tw_state_address(to, 2 * number);
  for (int64_t line = 0; line < lines; ++line) {
    const int64_t start = line * tensor->room * step;
    memcpy(target + start, source + start, (size_t)(cut < 0 ? step : from->length * step));
  }
}

void tw_tear_state(tw_state* state) { state->is_torn = true; }

int32_t tw_state_copy(tw_state* state, tw_state** copy) {
  TW_TRY(tw_state_create(state->plan, copy));
  tw_state* made = *copy;
  lock(state);
  made->length = state->length;
  made->is_used = state->is_used;
  made->is_torn = state->is_torn;
  memcpy(made->values, state->values, bytes_of_values(state->plan));
  int32_t status = TW_OK;
  if (state->on_device) {
    made->turn = state->turn;
    status = state->on_device->copy(state->on_device, &made->on_device);
  } else if (state->is_used) {
    for (int32_t i = 0; i < state->plan->state.tensor_count; ++i) copy_tensor(state, i, made);
  }
  unlock(state);
  if (status == TW_OK) return TW_OK;
  tw_state_destroy(made);
  *copy = NULL;
  return status;
}

int32_t tw_state_rewind(tw_state* state, int64_t length) {
  tw_clear_error();
  const tw_state_layout* layout = &state->plan->state;
  for (int32_t i = 0; i < layout->tensor_count; ++i) {
    if (layout->tensors[i].room > 0) continue;
    return tw_fail(TW_BAD_ARGUMENT,
                   "the state cannot be rewound, since calls do not just append to '%s'; keep a "
                   "copy of it instead",
                   layout->tensors[i].name);
  }
  lock(state);
  const int64_t held = state->length;
  const bool fits = length >= 0 && length <= held;
  if (fits) state->length = length;
  unlock(state);
  if (fits) return TW_OK;
  return tw_fail(TW_BAD_ARGUMENT,
                 "the state cannot be rewound to a length of %" PRId64 ", since it has %" PRId64,
                 length, held);
}

void tw_state_reset(tw_state* state) {
  lock(state);
  const size_t bytes = (size_t)state->plan->state.bytes;
  /* Pages that are locked in memory cannot be given back. */
  if (!tw_os_discard_pages(state->memory, bytes)) memset(state->memory, 0, bytes);
  if (state->on_device) state->on_device->destroy(state->on_device);
  state->on_device = NULL;
  state->length = 0;
  state->is_used = state->is_torn = false;
  unlock(state);
}

int32_t tw_state_check(const tw_plan* plan, const tw_state* state) {
  if (state ? state->plan == plan : plan->state.tensor_count == 0) return TW_OK;
  return tw_fail(TW_BAD_ARGUMENT, "%s",
                 state ? "the state belongs to another model"
                       : "the model keeps a state, so a call needs one");
}

static int32_t check_shapes(const tw_state* state, const int64_t* values) {
  const tw_state_layout* layout = &state->plan->state;
  if (state->is_torn) {
    return tw_fail(
        TW_BAD_ARGUMENT,
        "the process forked while a thread used the state, or its device failed; reset it");
  }
  if (layout->length >= 0 && values[layout->length] != state->length) {
    return tw_fail(TW_BAD_ARGUMENT, "another thread changed the state during this call");
  }
  for (int32_t i = 0; state->is_used && i < layout->tensor_count; ++i) {
    const tw_state_tensor* tensor = &layout->tensors[i];
    for (int32_t axis = 0; axis < tensor->rank; ++axis) {
      const int32_t extent = tensor->extents[axis];
      if (axis == tensor->growing_axis || values[extent] == state->values[extent]) continue;
      return tw_fail(TW_BAD_ARGUMENT,
                     "axis %d of the state '%s' is %" PRId64 ", but the call needs %" PRId64
                     "; reset the state, or make a new one",
                     axis, tensor->name, state->values[extent], values[extent]);
    }
  }
  return TW_OK;
}

static void move_on(tw_state* state, const int64_t* values) {
  const tw_state_layout* layout = &state->plan->state;
  for (int32_t i = 0; i < layout->tensor_count; ++i) {
    const tw_state_tensor* tensor = &layout->tensors[i];
    if (tensor->growing_axis >= 0) state->length = values[tensor->extents[tensor->growing_axis]];
  }
  memcpy(state->values, values, bytes_of_values(state->plan));
  state->turn = 1 - state->turn;
  state->is_used = true;
}

int32_t tw_state_run(tw_instance* instance, const tw_plan_call* call) {
  tw_state* state = call->state;
  tw_clear_error();
  TW_TRY(tw_state_check(instance->plan, state));
  if (!state) return tw_plan_run(instance, call);
  lock(state);
  int32_t status = check_shapes(state, call->values);
  if (status == TW_OK) status = tw_plan_run(instance, call);
  if (status == TW_OK) move_on(state, call->values);
  unlock(state);
  return status;
}
