/* Runs a plan on a GPU. A call's intermediate tensors never leave the device.
 *
 * All of a call's memory is allocated and released in the order of its stream, so calls share
 * nothing, and one may return long before it has run. */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../backend.h"
#include "../walk.h"
#include "device_state.h"
#include "driver.h"
#include "replay.h"
#include "visits.h"

enum {
  /* The device is idle while launches are held back. */
  kLongestRow = 2048,
  /* Work on more memory than this hides the cost of starting a row in pieces. */
  kMostExpectedScratch = 64 << 20,
};

typedef struct {
  tw_context context; /* First, so that a host part's context is the call. */
  tw_queue queue;
  bool must_wait; /* The device has been given host memory. */
  /* If it is set, launches are held back in `row`. They must start before any other work is added
   * to the queue, and before memory that they use is released. */
  tw_replays* replays;
  tw_row row;
  bool has_lost_work; /* Some failed to start. */
  /* Its modules take turns with one block of scratch memory, at the context's `call.base`. */
  int64_t scratch_bytes;
  int64_t expected_scratch;
  int64_t most_scratch;
  /* Of the module that is running. */
  const tw_gpu_program* program;
  void* status; /* Where device functions note a failed check. Null until one may. */
} tw_call;

static int32_t flush(tw_call* call) {
  if (!call->replays) return TW_OK;
  const int32_t status = tw_start_row(call->replays, call->queue, &call->row);
  call->has_lost_work |= status != TW_OK;
  return status;
}

static int32_t release_scratch(tw_call* call) {
  if (!call->context.call.base) return TW_OK;
  const int32_t status = flush(call);
  call->queue.gpu->driver->release(call->queue, call->context.call.base);
  call->context.call.base = NULL;
  return status;
}

int32_t tw_gpu_reserve(tw_context* context, int64_t bytes) {
  tw_call* call = (tw_call*)context;
  if (bytes > call->most_scratch) call->most_scratch = bytes;
  if (context->call.base && bytes <= call->scratch_bytes) return TW_OK;
  TW_TRY(release_scratch(call));
  /* A little more than the last call took, so that a row that grows is not cut here. */
  const int64_t expected = call->expected_scratch + call->expected_scratch / 8;
  call->scratch_bytes = bytes > expected ? bytes : expected;
  void* memory = NULL;
  TW_TRY(tw_gpu_take(call->queue, call->scratch_bytes, &memory));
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
    TW_TRY(gpu->driver->fill(queue, call->status, 0, sizeof(uint64_t)));
  }
  const tw_launch launch = {launched,    call->program->handles[function], grid, buffers, scalars,
                            call->status};
  if (!call->replays) return gpu->driver->launch(queue, &launch);
  TW_TRY(tw_hold_launch(&call->row, &launch));
  return call->row.count < kLongestRow ? TW_OK : flush(call);
}

/* Runs a module's host part. If the module has checks, it waits for them. */
static int32_t run_module(tw_call* call, const tw_gpu_program* program, tw_entry entry,
                          const tw_gpu_slice* tensors, const int64_t* sizes) {
  const tw_driver* driver = call->queue.gpu->driver;
  call->program = program;
  int32_t status = entry(&call->context, (void* const*)tensors, sizes);
  if (!call->status) return status;
  int32_t failed_check = 0;
  const int32_t started = flush(call);
  if (status == TW_OK) status = started;
  if (status == TW_OK)
    status = driver->copy(call->queue, TW_TO_HOST, &failed_check, call->status, sizeof(int32_t));
  if (status == TW_OK) status = driver->wait(call->queue);
  driver->release(call->queue, call->status);
  call->status = NULL;
  return status != TW_OK ? status : failed_check;
}

typedef struct {
  tw_instance base;
  tw_gpu* gpu;
  tw_gpu_program** programs; /* One for each variant. */
  void** constants;
  bool owns_constants;
  bool is_loaded;
  bool has_long_rows; /* A call may make enough launches for a graph. */
  tw_visits visits;
  tw_replays replays;
  _Atomic int64_t latest_scratch; /* The bytes that the last call needed. */
} gpu_instance;

/* One step of a call. For `prepare` there are no tensors, values or arena. */
typedef struct {
  tw_walker walker;
  const gpu_instance* instance;
  tw_call* call;
  const tw_gpu_slice* tensors;
  const int64_t* values;
  double* seconds;
  tw_state* state;
  void* arena;
  const tw_step* step;
} step_job;

static tw_gpu_slice part_of(void* memory, const tw_operand* operand) {
  return (tw_gpu_slice){memory, operand->bytes > 0 ? operand->place : 0, operand->bytes};
}

static tw_gpu_slice slice_of(const step_job* job, const tw_operand* operand) {
  switch (operand->kind) {
    case TW_PARAMETER: return job->tensors ? job->tensors[operand->place] : (tw_gpu_slice){NULL};
    case TW_CONSTANT: return (tw_gpu_slice){job->instance->constants[operand->place]};
    case TW_IN_ARENA: return part_of(job->arena, operand);
    case TW_IN_STATE:
      return (tw_gpu_slice){job->state ? tw_state_memory(job->state, operand->place) : NULL};
    case TW_IN_SLOT:
      return (tw_gpu_slice){job->values ? job->walker.slots[operand->place].memory.base : NULL};
    default: return part_of((void*)job->instance->base.packed, operand);
  }
}

static int32_t run_step(void* argument) {
  const step_job* job = argument;
  const tw_plan* plan = job->instance->base.plan;
  const tw_step* step = job->step;
  tw_gpu_slice slices[step->operand_count + 1];
  for (int32_t i = 0; i < step->operand_count; ++i) slices[i] = slice_of(job, &step->operands[i]);
  int64_t sizes[step->size_count + 1];
  const int32_t chosen =
      job->values ? tw_dispatch(plan, step, job->values, sizes) : step->last_variant;
  const tw_variant* variant = &plan->variants[chosen];
  const tw_entry entry = job->values ? variant->run : variant->prepare;
  return tw_step_status(
      step, variant, run_module(job->call, job->instance->programs[chosen], entry, slices, sizes));
}

static int32_t pack(const gpu_instance* instance) {
  const tw_plan* plan = instance->base.plan;
  tw_call call = {.queue = {instance->gpu, instance->gpu->own_stream}};
  TW_TRY(tw_gpu_enter(call.queue));
  int32_t status = TW_OK;
  for (int32_t i = 0; i < plan->packer_count && status == TW_OK; ++i) {
    status =
        run_step(&(step_job){.instance = instance, &call, .step = &plan->steps[plan->packers[i]]});
  }
  release_scratch(&call);
  /* Calls may come on any stream. */
  const int32_t waited = instance->gpu->driver->wait(call.queue);
  return tw_gpu_leave(instance->gpu, status != TW_OK ? status : waited);
}

static int32_t upload(tw_queue queue, const tw_constant* constant, void** memory) {
  TW_TRY(tw_gpu_allocate(queue, constant->bytes, memory));
  return tw_gpu_copy(queue, TW_TO_DEVICE, *memory, constant->data, constant->bytes);
}

static int32_t load(tw_instance* base, const tw_plan_options* options) {
  gpu_instance* instance = (gpu_instance*)base;
  const tw_plan* plan = base->plan;
  TW_TRY(tw_gpu_open(plan->api, options->device, &instance->gpu));
  tw_queue queue;
  TW_TRY(tw_gpu_own_queue(instance->gpu, &queue));
  instance->programs = (tw_gpu_program**)calloc(plan->variant_count + 1, sizeof(void*));
  instance->constants = (void**)calloc(plan->constant_count + 1, sizeof(void*));
  if (!instance->programs || !instance->constants) return tw_no_host_memory();

  for (int32_t i = 0; i < plan->variant_count; ++i) {
    const tw_variant* variant = &plan->variants[i];
    TW_TRY(tw_gpu_load(instance->gpu, variant->image, variant->functions, variant->function_count,
                       &instance->programs[i]));
    instance->has_long_rows |= plan->step_count > 1 || variant->function_count >= TW_SHORTEST_GRAPH;
  }
  instance->owns_constants = !options->resident;
  for (int32_t i = 0; i < plan->constant_count; ++i) {
    if (options->resident) {
      instance->constants[i] = options->resident[i];
    } else {
      TW_TRY(upload(queue, &plan->constants[i], &instance->constants[i]));
    }
  }
  if (plan->packer_count > 0) {
    void* packed = NULL;
    TW_TRY(tw_gpu_allocate(queue, plan->packed_bytes, &packed));
    base->packed = packed;
  }
  TW_TRY(pack(instance));
  for (int32_t i = 0; instance->owns_constants && i < plan->constant_count; ++i) {
    if (plan->constants[i].used_by_run) continue;
    tw_gpu_release(queue, instance->constants[i]);
    instance->constants[i] = NULL;
  }
  instance->is_loaded = true;
  return TW_OK;
}

static void unload(tw_instance* base) {
  gpu_instance* instance = (gpu_instance*)base;
  const tw_queue queue = {instance->gpu, instance->gpu ? instance->gpu->own_stream : NULL};
  /* Entering would clear the message of a load that failed. */
  if (instance->is_loaded && tw_gpu_enter(queue) == TW_OK) {
    tw_end_visits(&instance->visits, queue.gpu);
    tw_forget_replays(&instance->replays, queue.gpu);
    tw_gpu_leave(queue.gpu, TW_OK);
  }
  for (int32_t i = 0; instance->programs && i < base->plan->variant_count; ++i) {
    tw_gpu_unload(instance->programs[i]);
  }
  for (int32_t i = 0; instance->owns_constants && i < base->plan->constant_count; ++i) {
    tw_gpu_release(queue, instance->constants[i]);
  }
  tw_gpu_release(queue, (void*)base->packed);
  free((void*)instance->programs);
  free((void*)instance->constants);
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
    return driver->fill(call->queue, *copy, number, sizeof number);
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

static tw_call* call_of(const tw_walker* walker) { return ((const step_job*)walker)->call; }
static tw_queue queue_of(const tw_walker* walker) { return call_of(walker)->queue; }

static int32_t time_step(tw_walker* walker, int32_t step) {
  step_job* job = (step_job*)walker;
  job->step = &job->instance->base.plan->steps[step];
  if (!job->seconds) return run_step(job);
  double seconds = 0;
  TW_TRY(tw_gpu_time(queue_of(walker), run_step, job, &seconds));
  job->seconds[step] += seconds;
  return TW_OK;
}

static int32_t allocate_slot(tw_walker* walker, int64_t bytes, int64_t old, tw_arenas* memory) {
  if (bytes == INT64_MAX) return TW_OUT_OF_MEMORY;
  void* taken = NULL;
  if (bytes < old + old / 2) bytes = old + old / 2;
  TW_TRY(tw_gpu_take(queue_of(walker), bytes, &taken));
  *memory = (tw_arenas){.base = taken, .capacity = bytes};
  return TW_OK;
}

static void release_slot(tw_walker* walker, const tw_arenas* memory) {
  flush(call_of(walker));
  queue_of(walker).gpu->driver->release(queue_of(walker), memory->base);
}

static int32_t copy_slot(tw_walker* walker, tw_direction direction, void* to, const void* from,
                         int64_t bytes) {
  const tw_queue queue = queue_of(walker);
  TW_TRY(flush(call_of(walker)));
  TW_TRY(queue.gpu->driver->copy(queue, direction, to, from, (size_t)bytes));
  return direction == TW_WITHIN_DEVICE ? TW_OK : queue.gpu->driver->wait(queue);
}

static int32_t run_steps(const gpu_instance* instance, tw_call* call, const tw_gpu_slice* tensors,
                         const tw_plan_call* asked) {
  const tw_plan* plan = instance->base.plan;
  tw_slot slots[plan->slot_count + 1];
  memset(slots, 0, sizeof slots);
  step_job job = {{time_step, allocate_slot, release_slot, copy_slot, slots},
                  instance,
                  call,
                  tensors,
                  asked->values,
                  asked->step_seconds,
                  asked->state};
  if (plan->arena_bytes > 0) TW_TRY(tw_gpu_take(call->queue, plan->arena_bytes, &job.arena));
  const int32_t status = tw_walk(plan, asked, &job.walker);
  if (status != TW_OK) tw_undo(plan, &job.walker);
  flush(call);
  release_scratch(call);
  tw_release_slots(plan, &job.walker, false);
  if (job.arena) call->queue.gpu->driver->release(call->queue, job.arena);
  return status == TW_OK && call->has_lost_work ? TW_DEVICE_FAILED : status;
}

/* Whether or not it fails, `copies` has what was allocated. */
static int32_t add_work(const gpu_instance* instance, tw_call* call, const tw_plan_call* asked,
                        void** copies) {
  const tw_gpu_tensor* tensors = asked->tensors;
  const int32_t count = instance->base.plan->parameter_count;
  tw_gpu_slice slices[count + 1];
  for (int32_t i = 0; i < count; ++i) {
    if (needs_copy(instance->gpu, &tensors[i])) TW_TRY(copy_in(call, &tensors[i], &copies[i]));
    slices[i] = (tw_gpu_slice){copies[i] ? copies[i] : tensors[i].data};
  }
  if (asked->state) TW_TRY(tw_begin_state(instance->base.plan, asked->state, call->queue));
  const int32_t ran = run_steps(instance, call, slices, asked);
  int32_t ended = asked->state ? tw_end_state(asked->state, call->queue) : TW_OK;
  for (int32_t i = 0; i < count && ran == TW_OK && ended == TW_OK; ++i) {
    if (copies[i]) ended = copy_out(call, &tensors[i], copies[i]);
  }
  /* Nothing says which of the steps have run, or it is too late to undo them. */
  if (asked->state && (call->has_lost_work || ended != TW_OK)) tw_tear_state(asked->state);
  return ran != TW_OK ? ran : ended;
}

/* It waits for the device only where it must: to copy from or to the host, or to learn a size. */
static int32_t run(tw_instance* base, const tw_plan_call* asked) {
  gpu_instance* instance = (gpu_instance*)base;
  const tw_driver* driver = instance->gpu->driver;
  tw_call call = {.queue = {instance->gpu, asked->stream}};
  TW_TRY(tw_gpu_enter(call.queue));
  if (driver->make_graph && instance->has_long_rows && !asked->step_seconds &&
      !driver->is_capturing(call.queue)) {
    call.replays = &instance->replays;
    call.expected_scratch = instance->latest_scratch;
  }
  void* copies[base->plan->parameter_count + 1];
  memset(copies, 0, sizeof copies);
  const int32_t added = add_work(instance, &call, asked, copies);
  free(call.row.records);
  instance->latest_scratch = call.most_scratch <= kMostExpectedScratch ? call.most_scratch : 0;
  for (int32_t i = 0; i < base->plan->parameter_count; ++i) {
    if (copies[i]) driver->release(call.queue, copies[i]);
  }
  const int32_t waited =
      call.must_wait ? driver->wait(call.queue) : tw_note_visit(&instance->visits, call.queue);
  return tw_gpu_leave(instance->gpu, added != TW_OK ? added : waited);
}

const tw_backend tw_gpu_backend = {sizeof(gpu_instance), load, unload, run};
