/* What passes between copies of the runtime, which share one pool. */
#pragma once

#include "core.h"

/* Copies share a pool only if they agree on this. It stands for this file and for `tw_context`:
 * change it with them. */
#define TW_POOL_VERSION 2

enum { TW_MAX_TEAM = 1024 };

/* The start of a larger struct, which only the pool's own copy knows. */
struct tw_worker {
  int32_t (*claim)(tw_worker* worker, int64_t range[2]);
  void* arena;
};

/* As `tw_parallel`, on up to `size` threads of this copy's pool. There are no fewer iterations. */
__attribute__((visibility("hidden"))) int32_t tw_run_on_pool(tw_context* context, tw_task task,
                                                             const void* captured,
                                                             int64_t iterations, int32_t size);

/* The same on the calling thread. */
int32_t tw_run_alone(tw_context* context, tw_task task, const void* captured, int64_t iterations);
