/* Tells the test of each job that one thread offers to another. */
#include "runtime/core/pool_thread.h"

void note_offer(int seat);

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(tw_thread_offer) __real_tw_thread_offer, __wrap_tw_thread_offer;

void __wrap_tw_thread_offer(tw_thread* thread, const tw_job* job, const tw_affinity* affinity) {
  note_offer(job->seat);
  __real_tw_thread_offer(thread, job, affinity);
}
/* NOLINTEND(bugprone-reserved-identifier) */
