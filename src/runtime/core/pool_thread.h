/* One thread of the pool, and the handshake by which it is given a job.
 *
 *   asleep <-> idle <-> offered -> working (-> awaited) -> idle
 *
 * An offer that has not been taken can be withdrawn, so a thread that is slow to wake, or has no
 * processor, delays nobody. */
#pragma once

#include <stddef.h>

#include "core.h"
#include "os.h"
#include "stealing.h"

/* Long enough to bridge the gap between one kernel and the next. So long a thread spins before it
 * sleeps, and a caller keeps its share of the processors. */
enum { TW_PATIENCE_NANOSECONDS = 150000 };

typedef struct {
  tw_task task;
  tw_context* context;
  const void* captured;
  tw_loop loop;
  uint32_t float_mode;
  /* The thread's own seat, and the end of those whose threads it is to wake. */
  uint16_t seat, end;
} tw_job;

/* The processors that a caller may use. */
typedef struct {
  uint64_t hash;
  int32_t count;
  bool is_own; /* They are not those of the process. */
  tw_cpu_set set;
} tw_affinity;

typedef struct tw_thread tw_thread;
struct tw_thread {
  /* One cache line, so that one transfer starts it. */
  TW_APART _Atomic uint32_t state;
  tw_job job;

  /* The thread writes these, and only when they change. */
  int32_t status;
  _Atomic int32_t domain; /* The cache domain in which it last worked. */

  /* These belong to whoever may offer it a job. */
  TW_APART pthread_t id;
  tw_thread* next;        /* Among the idle ones, or among those that one thread has woken. */
  uint64_t affinity_hash; /* Of the processors that it was last confined to, */
  int32_t avoided_cpu;    /* but for this one. */
  bool was_absent;        /* It did not take the last offer. */
};

_Static_assert(offsetof(tw_thread, status) == 64, "a job must fit beside the state");

/* What a thread does with each job, which "pool.c" defines. It returns a status. */
int32_t tw_thread_work(tw_thread* thread);
/* The thread never ends. Returns null if the system refuses it. */
tw_thread* tw_thread_start(void);
/* It must be collected before the next offer. */
void tw_thread_offer(tw_thread* thread, const tw_job* job, const tw_affinity* affinity);
/* Withdraws the offer or, if it was taken, waits for the work's status. */
int32_t tw_thread_collect(tw_thread* thread);
