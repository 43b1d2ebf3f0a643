/* Tells the test of each job that one thread offers to another. */
#include "runtime/core/pool_thread.h"

void note_offer(int seat);

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void __real_tw_thread_offer(tw_thread* thread, const tw_job* job, const tw_affinity* affinity);

void __wrap_tw_thread_offer(tw_thread* thread, const tw_job* job, const tw_affinity* affinity) {
  note_offer(job->seat);
  __real_tw_thread_offer(thread, job, affinity);
}
/* NOLINTEND(bugprone-reserved-identifier) */
