/* The process's one pool of threads.
 *
 * A caller offers the job to each thread through that thread's seat, and works too. When nothing is
 * left to claim it withdraws the offers that were not taken, so a thread that is slow to wake, or
 * has no processor, delays nobody.
 *
 *   asleep <-> idle <-> offered -> working (-> awaited) -> idle
 */
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "context.h"
#include "os.h"
#include "processor.h"
#include "worker.h"

enum { kIdle, kAsleep, kOffered, kWorking, kAwaited };

enum {
  kMaxTeam = 1024,
  kStackBytes = 8 << 20,
  /* Long enough to bridge the gap between one kernel and the next. */
  kSpinNanoseconds = 150000,
  kSpinsPerClockRead = 64,
};

typedef struct {
  pthread_t id;
  int avoided_cpu; /* The processor that was last taken out of its affinity mask. */
  bool was_absent; /* It did not take the last offer. */
} thread_record;

/* Whoever has set `busy` owns the rest. Seat 0 is that caller's. */
static struct {
  atomic_bool busy;
  int32_t started; /* The threads of seats 1 to `started` exist. */
  thread_record threads[kMaxTeam];
  tw_worker seats[kMaxTeam];
} pool;

static uint32_t state_of(tw_worker* seat) {
  return atomic_load_explicit(&seat->state, memory_order_acquire);
}

static bool change_state(tw_worker* seat, uint32_t from, uint32_t to) {
  return atomic_compare_exchange_strong(&seat->state, &from, to);
}

/* Returns when the seat has left the state `spinning`. If that takes long, it changes the state to
 * `sleeping`, which tells the other side to call `wake`. */
static void wait_while(tw_worker* seat, uint32_t spinning, uint32_t sleeping) {
  int64_t deadline = 0;
  do {
    for (int spin = 0; spin < kSpinsPerClockRead; ++spin) {
      if (state_of(seat) != spinning) return;
      tw_relax();
    }
    if (deadline == 0) deadline = tw_nanoseconds() + kSpinNanoseconds;
  } while (tw_nanoseconds() < deadline);

  if (!change_state(seat, spinning, sleeping)) return;
  while (state_of(seat) == sleeping) {
    tw_os_sleep(&seat->state, sleeping);
  }
}

static void wake(tw_worker* seat) { tw_os_wake(&seat->state); }

static int32_t run_task(tw_worker* seat) { return seat->task(seat->context, seat, seat->captured); }

static void* serve(void* argument) {
  tw_worker* seat = argument;
  pthread_setname_np(pthread_self(), "tilewright");
  for (;;) {
    wait_while(seat, kIdle, kAsleep);
    if (!change_state(seat, kOffered, kWorking)) continue;
    /* Otherwise a result's bits would depend on which thread happened to compute it. */
    if (tw_float_mode() != seat->float_mode) tw_set_float_mode(seat->float_mode);
    seat->status = run_task(seat);
    if (atomic_exchange(&seat->state, kIdle) == kAwaited) wake(seat);
  }
  return NULL;
}

/* A child of `fork` has none of the threads. It starts its own when it needs them. */
static void forget_threads(void) {
  pool.started = 0;
  atomic_store(&pool.busy, false);
}

static void watch_for_forks(void) { pthread_atfork(NULL, NULL, forget_threads); }

void tw_pool_watch_forks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_for_forks);
}

/* Starts threads until there is a team of `size`, or the system refuses one. */
static void start_threads(int32_t size) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return;
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);

  /* A thread inherits this mask, so the program's signals go to the program's own threads. Faults
   * stay open: blocked, they would kill the process without running its crash handler. */
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
  for (size_t i = 0; i < sizeof faults / sizeof *faults; ++i) sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);

  for (int32_t i = pool.started + 1; i < size; pool.started = i++) {
    atomic_store(&pool.seats[i].state, kIdle);
    pool.threads[i] = (thread_record){.avoided_cpu = -1, .was_absent = true};
    if (pthread_create(&pool.threads[i].id, &attributes, serve, &pool.seats[i]) != 0) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
}

/* Linux likes to run a woken thread on its waker's processor. There the two would take turns for
 * milliseconds, each spinning for the other, while another processor idles. */
static void keep_off_this_cpu(thread_record* thread) {
  const int cpu = sched_getcpu();
  if (cpu < 0 || cpu == thread->avoided_cpu) return;
  thread->avoided_cpu = cpu;
  cpu_set_t mask[8];
  if (sched_getaffinity(0, sizeof mask, mask) != 0 || CPU_COUNT_S(sizeof mask, mask) < 2) return;
  CPU_CLR_S(cpu, sizeof mask, mask);
  pthread_setaffinity_np(thread->id, sizeof mask, mask);
}

static void offer(tw_worker* seat, thread_record* thread) {
  const bool asleep = atomic_exchange(&seat->state, kOffered) == kAsleep;
  if (asleep || thread->was_absent) keep_off_this_cpu(thread);
  if (asleep) wake(seat);
}

/* Withdraws the offer or, if it was taken, waits for the task's status. */
static int32_t collect(tw_worker* seat, thread_record* thread) {
  thread->was_absent = state_of(seat) == kOffered && change_state(seat, kOffered, kIdle);
  if (thread->was_absent) return TW_OK;
  wait_while(seat, kWorking, kAwaited);
  return seat->status;
}

static bool acquire_pool(void) {
  tw_pool_watch_forks();
  return !atomic_exchange_explicit(&pool.busy, true, memory_order_acquire);
}

static int32_t run_alone(tw_context* context, tw_task task, const void* captured,
                         int64_t iterations) {
  tw_worker alone;
  tw_share_out(&alone, 1, context, task, captured, iterations);
  return run_task(&alone);
}

__attribute__((used, visibility("hidden"))) int32_t tw_run_on_pool(
    tw_context* context, tw_task task, const void* captured, int64_t iterations, int32_t size) {
  /* If another caller has the pool, the processors are in use and waiting would gain nothing. */
  if (!acquire_pool()) return run_alone(context, task, captured, iterations);

  if (size > pool.started + 1) start_threads(size);
  if (size > pool.started + 1) size = pool.started + 1;
  tw_share_out(pool.seats, size, context, task, captured, iterations);
  for (int32_t i = 1; i < size; ++i) offer(&pool.seats[i], &pool.threads[i]);
  int32_t status = run_task(&pool.seats[0]);
  for (int32_t i = 1; i < size; ++i) {
    const int32_t theirs = collect(&pool.seats[i], &pool.threads[i]);
    if (status == TW_OK) status = theirs;
  }
  atomic_store_explicit(&pool.busy, false, memory_order_release);
  return status;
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

/* The file whose pool is used stays loaded, since its threads and its handler of forks do. */
static pool_entry find_first_pool(void) {
  const int32_t* distances = tw_os_find_note("Tilewright", TW_POOL_VERSION, NULL).data;
  const char* start = distances ? tw_os_stay_loaded(distances) : NULL;
  const int32_t* signpost = start ? (const int32_t*)(start + (distances[0] - distances[1])) : NULL;
  if (signpost && signpost[0] == TW_SIGNPOST) {
    return (pool_entry)((const char*)signpost + signpost[1]);
  }
  tw_os_stay_loaded(&pool);
  return tw_run_on_pool;
}

int32_t tw_parallel(tw_context* context, tw_task task, const void* captured, int64_t iterations) {
  if (iterations <= 0) return TW_OK;
  int32_t size = context->threads < kMaxTeam ? context->threads : kMaxTeam;
  if (size > iterations) size = (int32_t)iterations;
  if (size == 1) return run_alone(context, task, captured, iterations);

  static _Atomic(pool_entry) found;
  pool_entry shared = atomic_load_explicit(&found, memory_order_relaxed);
  if (!shared) {
    shared = find_first_pool();
    atomic_store_explicit(&found, shared, memory_order_relaxed);
  }
  return shared(context, task, captured, iterations, size);
}
