/* Runs a plan on the processor. */

#include <stdatomic.h>
#include <stdlib.h>

#include "backend.h"
#include "context.h"
#include "processor.h"
#include "state.h"
#include "walk.h"

enum { kMostIdle = 256 };
/* The scratch memory of attention grows with a state's length. So much is mapped from the start,
 * and takes pages only as it is used. */
enum { kRoomForState = 16 << 20 };

/* What one call needs to itself. */
typedef struct {
  tw_context* context;
  tw_arenas arena;
  tw_slot slots[];
} workspace;

typedef struct {
  tw_instance base;
  int32_t threads;
  tw_arenas packed; /* Unless the plan came with its block. */
  /* Kept for later calls. They have no lock, which a fork could leave held. */
  _Atomic(workspace*) idle[kMostIdle];
} cpu_instance;

static void free_workspace(const tw_plan* plan, workspace* space) {
  if (!space) return;
  tw_walker walker = tw_host_walker(NULL, space->slots);
  tw_release_slots(plan, &walker, false);
  tw_context_destroy(space->context);
  tw_release_arenas(&space->arena);
  free(space);
}

/* Null if memory has run out. */
static workspace* take_workspace(cpu_instance* instance) {
  for (int i = 0; i < kMostIdle; ++i) {
    if (!atomic_load_explicit(&instance->idle[i], memory_order_relaxed)) continue;
    workspace* space = atomic_exchange_explicit(&instance->idle[i], NULL, memory_order_acquire);
    if (space) return space;
  }
  const tw_plan* plan = instance->base.plan;
  workspace* space = calloc(1, sizeof *space + plan->slot_count * sizeof(tw_slot));
  if (!space) return NULL;
  space->context = tw_context_create(instance->threads);
  const int64_t room = plan->state.length >= 0 ? kRoomForState : 0;
  if (space->context && tw_reserve(space->context, room, room) == TW_OK &&
      tw_grow_arenas(&space->arena, 1, plan->arena_bytes)) {
    return space;
  }
  free_workspace(plan, space);
  return NULL;
}

static void give_workspace(cpu_instance* instance, workspace* space) {
  for (int i = 0; i < kMostIdle; ++i) {
    workspace* none = NULL;
    if (atomic_compare_exchange_strong(&instance->idle[i], &none, space)) return;
  }
  free_workspace(instance->base.plan, space);
}

/* For `prepare` there is no call. */
static void* address_of(const tw_instance* instance, const tw_operand* operand,
                        const tw_plan_call* call, const workspace* space) {
  switch (operand->kind) {
    case TW_PARAMETER: return call ? call->tensors[operand->place].data : NULL;
    case TW_IN_STATE: return call ? tw_state_address(call->state, operand->place) : NULL;
    case TW_CONSTANT: return (void*)instance->plan->constants[operand->place].data;
    case TW_IN_ARENA: return call && space->arena.base ? space->arena.base + operand->place : NULL;
    case TW_IN_SLOT: return call ? space->slots[operand->place].memory.base : NULL;
    default: return (char*)instance->packed + operand->place;
  }
}

static int32_t enter(const tw_instance* instance, const tw_step* step, tw_entry entry,
                     const workspace* space, const tw_plan_call* call, const int64_t* sizes) {
  void* addresses[step->operand_count + 1];
  for (int32_t i = 0; i < step->operand_count; ++i) {
    addresses[i] = address_of(instance, &step->operands[i], call, space);
  }
  return entry(space->context, addresses, sizes);
}

typedef struct {
  const tw_instance* instance;
  const tw_plan_options* options;
  int32_t* returned; /* By each packer. A message could only be left on the worker's thread. */
} packing;

static int32_t pack_some(tw_context* team, tw_worker* worker, const void* captured) {
  const packing* job = captured;
  const tw_plan* plan = job->instance->plan;
  /* It is not kept, as packing may want far more scratch memory than a call does. A lone packer
   * leaves the pool free for its own loops. */
  const workspace space = {tw_context_create(team->threads)};
  if (!space.context) return TW_OUT_OF_MEMORY;
  for (int64_t range[2]; tw_claim(worker, range);) {
    for (int64_t i = range[0]; i < range[1]; ++i) {
      const tw_step* step = &plan->steps[plan->packers[i]];
      const tw_entry prepare = plan->variants[step->last_variant].prepare;
      job->returned[i] = enter(job->instance, step, prepare, &space, NULL, NULL);
      if (job->options->packed) job->options->packed(job->options->listener, step);
    }
  }
  tw_context_destroy(space.context);
  return TW_OK;
}

static int32_t pack(cpu_instance* instance, const tw_plan_options* options) {
  const tw_plan* plan = instance->base.plan;
  if (!tw_grow_arenas(&instance->packed, 1, plan->packed_bytes)) {
    return tw_fail(TW_OUT_OF_MEMORY, "out of memory for the packed constants");
  }
  instance->base.packed = instance->packed.base;
  const packing job = {&instance->base, options, calloc(plan->packer_count, sizeof(int32_t))};
  tw_context team = {instance->threads};
  int32_t status = TW_OK;
  if (!job.returned || tw_parallel(&team, pack_some, &job, plan->packer_count) != TW_OK) {
    free(job.returned);
    return tw_no_host_memory();
  }
  for (int32_t i = 0; i < plan->packer_count && status == TW_OK; ++i) {
    const tw_step* step = &plan->steps[plan->packers[i]];
    status = tw_step_status(step, &plan->variants[step->last_variant], job.returned[i]);
  }
  free(job.returned);
  return status;
}

static int32_t load(tw_instance* base, const tw_plan_options* options) {
  cpu_instance* instance = (cpu_instance*)base;
  instance->threads = options->threads;
  base->packed = base->plan->packed;
  return base->packed || base->plan->packer_count == 0 ? TW_OK : pack(instance, options);
}

static void unload(tw_instance* base) {
  cpu_instance* instance = (cpu_instance*)base;
  for (int i = 0; i < kMostIdle; ++i) free_workspace(base->plan, atomic_load(&instance->idle[i]));
  tw_release_arenas(&instance->packed);
}

typedef struct {
  tw_walker walker;
  const tw_instance* instance;
  const tw_plan_call* call;
  const workspace* space;
} cpu_walker;

static int32_t run_step(tw_walker* base, int32_t number) {
  const cpu_walker* walker = (cpu_walker*)base;
  const tw_plan_call* call = walker->call;
  const int64_t start = call->step_seconds ? tw_nanoseconds() : 0;
  const tw_plan* plan = walker->instance->plan;
  const tw_step* step = &plan->steps[number];
  int64_t sizes[step->size_count + 1];
  const tw_variant* variant = &plan->variants[tw_dispatch(plan, step, call->values, sizes)];
  const int32_t returned = enter(walker->instance, step, variant->run, walker->space, call, sizes);
  if (call->step_seconds) call->step_seconds[number] += (double)(tw_nanoseconds() - start) * 1e-9;
  return tw_step_status(step, variant, returned);
}

static int32_t run(tw_instance* base, const tw_plan_call* call) {
  cpu_instance* instance = (cpu_instance*)base;
  workspace* space = take_workspace(instance);
  if (!space) return tw_fail(TW_OUT_OF_MEMORY, "out of memory for the intermediate tensors");
  cpu_walker own = {tw_host_walker(run_step, space->slots), base, call, space};
  const int32_t status = tw_walk(base->plan, call, &own.walker);
  if (status != TW_OK) tw_undo(base->plan, &own.walker);
  tw_release_slots(base->plan, &own.walker, status == TW_OK);
  give_workspace(instance, space);
  return status;
}

const tw_backend tw_cpu_backend = {sizeof(cpu_instance), load, unload, run};
