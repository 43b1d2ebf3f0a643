#include "walk.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "backend.h"

/* A slot of more bytes than this is given back after a call that used little of it. */
enum { kLargeSlot = 64 << 20, kMostSlack = 4 };

static int32_t allocate_on_host(tw_walker* walker, int64_t bytes, int64_t old, tw_arenas* memory) {
  (void)walker;
  return tw_map_arenas(memory, 1, bytes, old) ? TW_OK : TW_OUT_OF_MEMORY;
}

static void release_on_host(tw_walker* walker, const tw_arenas* memory) {
  (void)walker;
  tw_release_arenas(memory);
}

static int32_t copy_on_host(tw_walker* walker, tw_direction direction, void* to, const void* from,
                            int64_t bytes) {
  (void)walker;
  (void)direction;
  memcpy(to, from, (size_t)bytes);
  return TW_OK;
}

tw_walker tw_host_walker(int32_t (*run_step)(tw_walker*, int32_t), tw_slot* slots) {
  return (tw_walker){run_step, allocate_on_host, release_on_host, copy_on_host, slots};
}

static int32_t lack_memory(const tw_action* action, int64_t bytes) {
  tw_clear_error();
  return tw_fail(TW_OUT_OF_MEMORY,
                 "%s: out of memory for a tensor that takes %s%" PRId64 " bytes in this call",
                 action->what, bytes == INT64_MAX ? "over " : "", bytes);
}

static void release(tw_walker* walker, tw_slot* slot) {
  if (slot->memory.base) walker->release(walker, &slot->memory);
  slot->memory = (tw_arenas){NULL};
}

static int32_t reserve(tw_walker* walker, const tw_action* action, int64_t bytes) {
  tw_slot* slot = &walker->slots[action->slot];
  const int64_t old = slot->memory.capacity;
  if (bytes > slot->wanted) slot->wanted = bytes;
  if (slot->memory.base && bytes <= old) return TW_OK;
  if (action->kind == TW_RESERVE) release(walker, slot);
  tw_arenas grown = {NULL};
  if (walker->allocate(walker, bytes > 0 ? bytes : 1, old, &grown) != TW_OK) {
    return lack_memory(action, bytes);
  }
  const char* kept = slot->memory.base;
  const int32_t status =
      kept ? walker->copy(walker, TW_WITHIN_DEVICE, grown.base, kept, old) : TW_OK;
  release(walker, slot);
  slot->memory = grown;
  return status;
}

/* `given` has one for each of the action's sizes. */
static int32_t set_sizes(const tw_plan* plan, const tw_action* action, const int64_t* given,
                         int64_t* values) {
  for (int32_t i = 0; i < action->size_count; ++i) values[action->sizes[i].value] = given[i];
  TW_TRY(tw_check_limits(action->sizes, action->size_count, values));
  for (int32_t i = 0; i < action->stale_count; ++i) {
    const tw_formula* formula = &plan->formulas[action->stale[i]];
    int64_t* value = &values[plan->size_count + action->stale[i]];
    /* No memory is then found for the tensor, if the call gets so far. */
    if (!tw_combine(formula->op, values[formula->a], values[formula->b], value)) *value = INT64_MAX;
  }
  return TW_OK;
}

static int32_t assign(const tw_plan* plan, const tw_action* action, int64_t* values) {
  int64_t given[action->size_count + 1];
  for (int32_t i = 0; i < action->size_count; ++i) given[i] = values[action->sources[i]];
  return set_sizes(plan, action, given, values);
}

static int32_t write_seed(tw_walker* walker, const tw_action* action, const uint64_t* chosen) {
  uint64_t seed = chosen ? *chosen : 0;
  if (!chosen && getentropy(&seed, sizeof seed) != 0) {
    return tw_fail(TW_BAD_ARGUMENT, "the system has no random numbers; give the call a seed");
  }
  return walker->copy(walker, TW_TO_DEVICE, walker->slots[action->slot].memory.base, &seed,
                      sizeof seed);
}

static int32_t deliver(tw_walker* walker, const tw_action* action, const tw_plan_call* call) {
  const int64_t bytes = call->values[action->value];
  if (!tw_memory_holds(bytes)) return lack_memory(action, bytes);
  tw_gpu_tensor tensor = {.written = true};
  TW_TRY(call->place(call->listener, action->other, call->values, &tensor));
  if (bytes == 0) return TW_OK;
  return walker->copy(walker, tensor.on_host ? TW_TO_HOST : TW_WITHIN_DEVICE, tensor.data,
                      walker->slots[action->slot].memory.base, bytes);
}

/* Any but a jump. */
static int32_t perform(const tw_plan* plan, const tw_plan_call* call, tw_walker* walker,
                       const tw_action* action) {
  switch (action->kind) {
    case TW_RESERVE:
    case TW_EXTEND: return reserve(walker, action, call->values[action->value]);
    case TW_SWAP: {
      const tw_slot first = walker->slots[action->slot];
      walker->slots[action->slot] = walker->slots[action->other];
      walker->slots[action->other] = first;
      return TW_OK;
    }
    case TW_READ: {
      int64_t size = 0;
      TW_TRY(walker->copy(walker, TW_TO_HOST, &size, walker->slots[action->slot].memory.base,
                          sizeof size));
      return set_sizes(plan, action, &size, call->values);
    }
    case TW_ASSIGN: return assign(plan, action, call->values);
    case TW_REQUIRE:
      return tw_check_requirement(action->requirement, call->values, TW_CHECK_FAILED);
    case TW_SEED: return write_seed(walker, action, call->seed);
    default: return deliver(walker, action, call);
  }
}

int32_t tw_walk(const tw_plan* plan, const tw_plan_call* call, tw_walker* walker) {
  walker->step = 0;
  for (int32_t next = 0;;) {
    const bool has_action = next < plan->action_count;
    const int32_t end = has_action ? plan->actions[next].step : plan->step_count;
    for (; walker->step < end; ++walker->step) {
      if (plan->steps[walker->step].undo_after < 0) TW_TRY(walker->run_step(walker, walker->step));
    }
    if (!has_action) return TW_OK;
    const tw_action* action = &plan->actions[next++];
    if (action->kind != TW_JUMP) {
      TW_TRY(perform(plan, call, walker, action));
    } else if (call->values[action->value] <= 0) {
      if (action->other < next && call->should_stop && call->should_stop(call->listener)) {
        return tw_fail(TW_STOPPED, "%s: the call was stopped", action->what);
      }
      next = action->other;
      walker->step = action->target_step;
    }
  }
}

void tw_undo(const tw_plan* plan, tw_walker* walker) {
  for (int32_t i = 0; i < plan->step_count; ++i) {
    const int32_t after = plan->steps[i].undo_after;
    if (after >= 0 && after <= walker->step) walker->run_step(walker, i);
  }
}

void tw_release_slots(const tw_plan* plan, tw_walker* walker, bool keeps_fitting) {
  for (int32_t i = 0; i < plan->slot_count; ++i) {
    tw_slot* slot = &walker->slots[i];
    const int64_t capacity = slot->memory.capacity;
    const bool fits = capacity <= kLargeSlot || capacity / kMostSlack <= slot->wanted;
    if (!keeps_fitting || !fits) release(walker, slot);
    slot->wanted = 0;
  }
}
