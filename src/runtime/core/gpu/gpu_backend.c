/* Runs a plan on a GPU. A call's intermediate tensors never leave the device. */
#include <stdlib.h>

#include "../backend.h"
#include "call.h"

typedef struct {
  tw_instance base;
  tw_gpu* gpu;
  tw_gpu_program** programs; /* One for each variant. */
  void** constants;
  bool owns_constants;
} gpu_instance;

/* One step of a call. For `prepare` there are no tensors, values or arena. */
typedef struct {
  const gpu_instance* instance;
  tw_call* call;
  const tw_gpu_slice* tensors;
  const int64_t* values;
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
      step, variant,
      tw_gpu_run_module(job->call, job->instance->programs[chosen], entry, slices, sizes));
}

static int32_t pack(tw_call* call, const tw_gpu_slice* no_tensors, const void* argument) {
  (void)no_tensors;
  step_job job = {argument, call};
  const tw_plan* plan = job.instance->base.plan;
  call->must_wait = true; /* Calls may come on any stream. */
  for (int32_t i = 0; i < plan->packer_count; ++i) {
    job.step = &plan->steps[plan->packers[i]];
    TW_TRY(run_step(&job));
  }
  return TW_OK;
}

static int32_t upload(tw_queue queue, const tw_constant* constant, void** memory) {
  TW_TRY(tw_gpu_allocate(queue, constant->bytes, memory));
  return tw_gpu_copy(queue, TW_TO_DEVICE, *memory, constant->data, constant->bytes);
}

static int32_t load(tw_instance* base, const tw_plan_options* options) {
  gpu_instance* instance = (gpu_instance*)base;
  const tw_plan* plan = base->plan;
  TW_TRY(tw_gpu_open(plan->api, options->device, &instance->gpu));
  const tw_queue queue = {instance->gpu};
  instance->programs = (tw_gpu_program**)calloc(plan->variant_count + 1, sizeof(void*));
  instance->constants = (void**)calloc(plan->constant_count + 1, sizeof(void*));
  if (!instance->programs || !instance->constants) return tw_no_host_memory();

  for (int32_t i = 0; i < plan->variant_count; ++i) {
    const tw_variant* variant = &plan->variants[i];
    TW_TRY(tw_gpu_load(instance->gpu, variant->image, variant->functions, variant->function_count,
                       &instance->programs[i]));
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
  TW_TRY(tw_gpu_call_with(queue, NULL, 0, pack, instance));
  for (int32_t i = 0; instance->owns_constants && i < plan->constant_count; ++i) {
    if (plan->constants[i].used_by_run) continue;
    tw_gpu_release(queue, instance->constants[i]);
    instance->constants[i] = NULL;
  }
  return TW_OK;
}

static void unload(tw_instance* base) {
  gpu_instance* instance = (gpu_instance*)base;
  const tw_queue queue = {instance->gpu};
  /* These come first, since each waits for the device. */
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

typedef struct {
  const gpu_instance* instance;
  const tw_plan_call* call;
} plan_job;

static int32_t run_steps(tw_call* call, const tw_gpu_slice* tensors, const void* argument) {
  const plan_job* whole = argument;
  const tw_plan* plan = whole->instance->base.plan;
  double* seconds = whole->call->step_seconds;
  step_job job = {whole->instance, call, tensors, whole->call->values};
  if (plan->arena_bytes > 0) TW_TRY(tw_gpu_take(call->queue, plan->arena_bytes, &job.arena));
  int32_t status = TW_OK;
  for (int32_t i = 0; i < plan->step_count && status == TW_OK; ++i) {
    job.step = &plan->steps[i];
    status = seconds ? tw_gpu_time(call->queue, run_step, &job, &seconds[i]) : run_step(&job);
  }
  if (job.arena) call->queue.gpu->driver->release(call->queue, job.arena);
  return status;
}

static int32_t run(tw_instance* base, const tw_plan_call* call) {
  const plan_job job = {(gpu_instance*)base, call};
  return tw_gpu_call_with((tw_queue){job.instance->gpu, call->stream}, call->tensors,
                          base->plan->parameter_count, run_steps, &job);
}

const tw_backend tw_gpu_backend = {sizeof(gpu_instance), load, unload, run};
