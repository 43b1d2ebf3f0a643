/* All that compiled kernels call. It is plain C with no dependency but the C library, so that an
 * exported kernel can carry it. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What an entry returns. A positive value n says that the module's check n - 1 failed. */
enum { TW_OK = 0, TW_OUT_OF_MEMORY = -1 };

/* Every arena starts on a multiple of this. */
enum { TW_ARENA_ALIGNMENT = 64 };
/* So much can be read past an arena or a packed parameter: a whole vector at its last element. */
enum { TW_SPARE_BYTES = 64 };

/* The scratch memory and thread count of one call at a time. It is reused from call to call. */
typedef struct tw_context tw_context;
/* One thread's part in a parallel region. */
typedef struct tw_worker tw_worker;

/* A module's `prepare` or `run`: the address of each parameter, and the value of each open size. */
typedef int32_t (*tw_entry)(tw_context* context, void* const* tensors, const int64_t* sizes);
/* What each worker of a parallel region runs, once. It returns a status. */
typedef int32_t (*tw_task)(tw_context* context, tw_worker* worker, const void* captured);

/* The processors that this process may use: its affinity mask, capped by its container's quota. */
int32_t tw_available_threads(void);
/* So many processors, or as many as that quota allows. */
int32_t tw_within_quota(int32_t processors);
/* The same number for all processors that share a last-level cache. */
int32_t tw_cache_domain(int32_t cpu);
/* Registers the pool's handler of forks. That happens once, at the latest when it is needed. */
void tw_pool_watch_forks(void);

/* Returns null if memory has run out. */
tw_context* tw_context_create(int32_t threads);
void tw_context_destroy(tw_context* context);

/* Makes the call's arena and each worker's at least this large. Once they are, it allocates
 * nothing. An arena that grows moves, and starts as zeros. Returns a status. */
int32_t tw_reserve(tw_context* context, int64_t call_bytes, int64_t worker_bytes);
/* Scratch memory that lives for the call. It is none of the workers' arenas. */
void* tw_call_arena(tw_context* context);
/* Scratch memory that no other worker of the region touches. */
void* tw_worker_arena(tw_worker* worker);

/* Runs `task` on up to the context's number of threads, the caller's among them, which share out
 * `iterations` through `tw_claim`. Returns the first failure of any task, when all have ended.
 * A task must not start another region on the same context. */
int32_t tw_parallel(tw_context* context, tw_task task, const void* captured, int64_t iterations);
/* Takes the iterations [range[0], range[1]) for this worker, or returns 0 if none is left. */
int32_t tw_claim(tw_worker* worker, int64_t range[2]);

#ifdef __cplusplus
}
#endif
