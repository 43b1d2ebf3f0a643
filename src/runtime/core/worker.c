/* What kernels call to run in parallel, and the choice of the pool that serves them. */
#include "worker.h"

#include <stdatomic.h>

#include "context.h"
#include "os.h"

int32_t tw_claim(tw_worker* worker, int64_t range[2]) { return worker->claim(worker, range); }

void* tw_worker_arena(tw_worker* worker) { return worker->arena; }

typedef struct {
  tw_worker worker;
  int64_t unclaimed;
} lone_worker;

static int32_t claim_all(tw_worker* worker, int64_t range[2]) {
  lone_worker* alone = (lone_worker*)worker;
  range[0] = 0;
  range[1] = alone->unclaimed;
  alone->unclaimed = 0;
  return range[1] > 0;
}

int32_t tw_run_alone(tw_context* context, tw_task task, const void* captured, int64_t iterations) {
  lone_worker alone = {{claim_all, context->workers.base}, iterations};
  return task(context, &alone.worker, captured);
}

/* Each exported library carries a copy of the runtime, and their pools would fight over the
 * processors. So every copy offers its pool in an ELF note, and all use the one that was loaded
 * first. A symbol would not do: that of a static archive or of a plug-in is hidden from others.
 *
 * The note holds its distances to a signpost and to the file's start, which need no relocation.
 * Only their difference is used, since a tool such as patchelf may move the note. If the tool has
 * moved the file's start too, there is no signpost at that place, and this copy keeps to itself. */
#define TW_SIGNPOST 0x6c6f6f70
#define TW_TEXT(number) #number
#define TW_POOL_NOTE(version, signpost) \
  ".pushsection .rodata.tw_signpost, \"a\"\n"        \
  ".balign 4\n"                                      \
  "1: .long " TW_TEXT(signpost) "\n"                 \
  ".long tw_run_on_pool - 1b\n"                      \
  ".popsection\n"                                    \
  ".hidden __ehdr_start\n"                           \
  ".pushsection .note.tilewright, \"a\", %note\n"    \
  ".balign 4\n"                                      \
  ".long 11, 8, " TW_TEXT(version) "\n"              \
  ".asciz \"Tilewright\"\n"                          \
  ".balign 4\n"                                      \
  "2: .long 1b - 2b\n"                               \
  ".long __ehdr_start - 2b\n"                        \
  ".popsection"
__asm__(TW_POOL_NOTE(TW_POOL_VERSION, TW_SIGNPOST));

typedef __typeof__(&tw_run_on_pool) pool_entry;
static _Atomic(pool_entry) shared_pool;

/* The file whose pool is used stays loaded, since its threads and its handler of forks do. */
static pool_entry find_first_pool(void) {
  const int32_t* distances = tw_os_find_note("Tilewright", TW_POOL_VERSION, NULL).data;
  const char* start = distances ? tw_os_stay_loaded(distances) : NULL;
  const int32_t* signpost = start ? (const int32_t*)(start + (distances[0] - distances[1])) : NULL;
  if (signpost && signpost[0] == TW_SIGNPOST) {
    return (pool_entry)((const char*)signpost + signpost[1]);
  }
  tw_os_stay_loaded(&shared_pool);
  return tw_run_on_pool;
}

int32_t tw_parallel(tw_context* context, tw_task task, const void* captured, int64_t iterations) {
  if (iterations <= 0) return TW_OK;
  int32_t size = context->threads < TW_MAX_TEAM ? context->threads : TW_MAX_TEAM;
  if (size > iterations) size = (int32_t)iterations;
  if (size == 1) return tw_run_alone(context, task, captured, iterations);

  pool_entry shared = atomic_load_explicit(&shared_pool, memory_order_relaxed);
  if (!shared) {
    shared = find_first_pool();
    atomic_store_explicit(&shared_pool, shared, memory_order_relaxed);
  }
  return shared(context, task, captured, iterations, size);
}
