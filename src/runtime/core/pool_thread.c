#include "pool_thread.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "processor.h"

enum { kIdle, kAsleep, kOffered, kWorking, kAwaited };

enum { kStackBytes = 8 << 20, kSpinsPerClockRead = 64 };

static uint32_t state_of(tw_thread* thread) {
  return atomic_load_explicit(&thread->state, memory_order_acquire);
}

static bool change_state(tw_thread* thread, uint32_t from, uint32_t to) {
  return atomic_compare_exchange_strong(&thread->state, &from, to);
}

/* Returns when the thread has left the state `spinning`. If that takes long, it changes the state
 * to `sleeping`, which tells the other side to wake it. */
static void wait_while(tw_thread* thread, uint32_t spinning, uint32_t sleeping) {
  int64_t deadline = 0;
  do {
    for (int spin = 0; spin < kSpinsPerClockRead; ++spin) {
      if (state_of(thread) != spinning) return;
      tw_relax();
    }
    if (deadline == 0) deadline = tw_nanoseconds() + TW_PATIENCE_NANOSECONDS;
  } while (tw_nanoseconds() < deadline);

  if (!change_state(thread, spinning, sleeping)) return;
  while (state_of(thread) == sleeping) tw_os_sleep(&thread->state, sleeping);
}

static void* serve(void* argument) {
  tw_thread* self = argument;
  tw_os_name_thread("tilewright");
  for (;;) {
    wait_while(self, kIdle, kAsleep);
    if (!change_state(self, kOffered, kWorking)) continue;
    /* Otherwise a result's bits would depend on which thread happened to compute it. */
    if (tw_float_mode() != self->job.float_mode) tw_set_float_mode(self->job.float_mode);
    const int32_t status = tw_thread_work(self);
    if (status != self->status) self->status = status;
    if (atomic_exchange(&self->state, kIdle) == kAwaited) tw_os_wake(&self->state);
  }
  return NULL;
}

static bool create_thread(tw_thread* thread) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return false;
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
  const bool created = pthread_create(&thread->id, &attributes, serve, thread) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
  return created;
}

tw_thread* tw_thread_start(void) {
  tw_thread* thread = aligned_alloc(alignof(tw_thread), sizeof *thread);
  if (!thread) return NULL;
  *thread = (tw_thread){.state = kIdle, .domain = TW_MAX_CPUS, .avoided_cpu = -1};
  if (create_thread(thread)) return thread;
  free(thread);
  return NULL;
}

/* Linux likes to run a woken thread on its waker's processor. There the two would take turns for
 * milliseconds, each spinning for the other, while another processor idles. */
static void confine_to_other_cpus(tw_thread* thread, const tw_affinity* affinity) {
  const int32_t cpu = tw_os_cpu();
  if (cpu == thread->avoided_cpu && affinity->hash == thread->affinity_hash) return;
  thread->avoided_cpu = cpu;
  thread->affinity_hash = affinity->hash;
  tw_cpu_set others = affinity->set;
  if (affinity->count > 1) others.words[cpu / 64] &= ~((uint64_t)1 << cpu % 64);
  tw_os_confine_thread(thread->id, &others);
}

void tw_thread_offer(tw_thread* thread, const tw_job* job, const tw_affinity* affinity) {
  /* It may be spinning on a processor that this caller does not allow. */
  if (affinity->hash != thread->affinity_hash) confine_to_other_cpus(thread, affinity);
  thread->job = *job;
  const bool asleep = atomic_exchange(&thread->state, kOffered) == kAsleep;
  if (asleep || thread->was_absent) confine_to_other_cpus(thread, affinity);
  if (asleep) tw_os_wake(&thread->state);
}

int32_t tw_thread_collect(tw_thread* thread) {
  thread->was_absent = state_of(thread) == kOffered && change_state(thread, kOffered, kIdle);
  if (thread->was_absent) return TW_OK;
  wait_while(thread, kWorking, kAwaited);
  return thread->status;
}
