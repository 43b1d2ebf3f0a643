/* Takes a call through a plan's steps and actions, whatever runs the steps. */
#pragma once

#include "context.h"
#include "plan.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  tw_arenas memory; /* On a GPU it has only a base and a capacity. */
  int64_t wanted;   /* The most that this call has asked of it. */
} tw_slot;

/* A backend makes it the start of a struct of its own. */
typedef struct tw_walker tw_walker;
struct tw_walker {
  int32_t (*run_step)(tw_walker* walker, int32_t step);
  /* Gives empty `memory` at least so many bytes, with room to grow from the `old` number. */
  int32_t (*allocate)(tw_walker* walker, int64_t bytes, int64_t old, tw_arenas* memory);
  void (*release)(tw_walker* walker, const tw_arenas* memory);
  /* Host memory is free again when it returns. */
  int32_t (*copy)(tw_walker* walker, tw_direction direction, void* to, const void* from,
                  int64_t bytes);
  tw_slot* slots; /* They start as zeros, or as an earlier walk left them. */
  int32_t step;   /* The next to run, or the one that failed. */
};

/* One whose slots are in host memory. */
tw_walker tw_host_walker(int32_t (*run_step)(tw_walker*, int32_t), tw_slot* slots);

/* It passes over the steps that undo a write. */
int32_t tw_walk(const tw_plan* plan, const tw_plan_call* call, tw_walker* walker);

/* Puts the state back after a walk has failed. Those steps have no checks and no scratch memory. */
void tw_undo(const tw_plan* plan, tw_walker* walker);

/* Gives back the memory of all slots, or just of those far larger than the walk needed. */
void tw_release_slots(const tw_plan* plan, tw_walker* walker, bool keeps_fitting);

#ifdef __cplusplus
}
#endif
