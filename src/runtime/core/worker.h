/* A thread's seat in a parallel region, and the sharing of iterations between seats. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>

#include "core.h"

/* Copies of the runtime share a pool only if they agree on this. It stands for `tw_run_on_pool`,
 * `tw_context`, `tw_worker` and the way in which iterations are claimed: change it with them. */
#define TW_POOL_VERSION 1

/* All that a worker needs lies in one cache line, so one transfer starts it. The alignment is two
 * lines because processors fetch them in pairs. The seats of a team are one array. */
struct tw_worker {
  alignas(128) _Atomic uint32_t state; /* The pool's handshake. */
  int32_t status;
  /* What is left of this seat's home range, in grains: its start, and in the high half its end. */
  _Atomic uint64_t unclaimed;
  int64_t iterations;
  tw_task task;
  tw_context* context;
  const void* captured;
  void* arena;
  uint32_t float_mode;
  uint16_t index;
  uint16_t team_size;
};

_Static_assert(offsetof(tw_worker, team_size) == 62, "a new seat needs a new TW_POOL_VERSION");

/* Gives each seat of `team` the job, an arena and an equal home range. The ranges depend only on
 * the two counts, so from call to call the same data meets the same core's cache. */
void tw_share_out(tw_worker* team, int32_t team_size, tw_context* context, tw_task task,
                  const void* captured, int64_t iterations);
