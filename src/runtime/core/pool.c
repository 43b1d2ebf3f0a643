/* Runs a parallel region on the caller's team.
 *
 * The threads wake one another along the tree of seats: each offers the upper half of its seats to
 * the first thread there, then half of the rest, and so on. It works too, and then collects those
 * that it woke. So no thread starts or awaits more others than the tree is deep, and a cache domain
 * is woken from within. */
#include "context.h"
#include "processor.h"
#include "team.h"
#include "worker.h"

typedef struct {
  tw_worker worker;
  tw_job job;
  tw_claimer claimer;
  tw_thread* woken;
} member;

static tw_team* team_of(const tw_job* job) { return (tw_team*)job->loop.seating; }

static void offer(member* self, int32_t seat, int32_t end) {
  const tw_team* team = team_of(&self->job);
  tw_thread* thread = team->members[seat];
  tw_job job = self->job;
  job.seat = (uint16_t)seat;
  job.end = (uint16_t)end;
  tw_thread_offer(thread, &job, &team->affinity);
  thread->next = self->woken;
  self->woken = thread;
}

/* A thread that was absent last time may have no processor, so others do not depend on it. */
static void hand_over(member* self, int32_t seat, int32_t end) {
  if (end - seat > 1 && team_of(&self->job)->members[seat]->was_absent) {
    offer(self, seat + 1, end);
    end = seat + 1;
  }
  offer(self, seat, end);
}

static int32_t claim(tw_worker* worker, int64_t range[2]) {
  return tw_claim_or_steal(&((member*)worker)->claimer, range);
}

/* A caller that has too few threads takes more as they become free. */
static int32_t claim_and_recruit(tw_worker* worker, int64_t range[2]) {
  member* self = (member*)worker;
  tw_job* job = &self->job;
  if (!claim(worker, range)) return 0;
  if (job->end == job->loop.size) return 1;
  tw_team* team = team_of(job);
  tw_team_recruit(team);
  const int32_t end = least(team->size, job->loop.size);
  if (end > job->end) {
    hand_over(self, job->end, end);
    job->end = (uint16_t)end;
    self->claimer.is_alone = false;
  }
  return 1;
}

static int32_t take_part(const tw_job* job) {
  /* The last loop's thieves have read it. Taking it back overlaps with the offers. */
  tw_prefetch_to_write(&job->loop.seating->seats[job->seat].claimed);
  member self;
  self.job = *job;
  self.woken = NULL;
  for (int32_t end = job->end; end - job->seat > 1;) {
    const int32_t middle = tw_split_seats(job->loop.seating, job->seat, end);
    hand_over(&self, middle, end);
    end = middle;
  }
  const tw_arenas* arenas = &job->context->workers;
  self.worker.arena = arenas->base ? arenas->base + job->seat * arenas->stride : NULL;
  self.worker.claim = job->seat == 0 ? claim_and_recruit : claim;
  self.claimer = tw_claimer_at(job->loop, job->seat);
  self.claimer.is_alone = job->end == 1;

  int32_t status = job->task(job->context, &self.worker, job->captured);
  for (tw_thread* thread = self.woken; thread; thread = thread->next) {
    const int32_t theirs = tw_thread_collect(thread);
    if (status == TW_OK) status = theirs;
  }
  return status;
}

int32_t tw_thread_work(tw_thread* thread) {
  const int32_t domain = tw_cache_domain(tw_os_cpu());
  if (domain != thread->domain) {
    thread->domain = domain;
    team_of(&thread->job)->has_moved = true;
  }
  return take_part(&thread->job);
}

int32_t tw_run_on_pool(tw_context* context, tw_task task, const void* captured, int64_t iterations,
                       int32_t size) {
  tw_team* team = tw_team_enter(size);
  if (!team) return tw_run_alone(context, task, captured, iterations);
  const uint16_t present = (uint16_t)least(team->size, size);
  const tw_loop loop = {&team->seating, iterations, team->loop_number, present, (uint16_t)size};
  const int32_t status =
      take_part(&(tw_job){task, context, captured, loop, tw_float_mode(), 0, present});
  tw_team_leave(team);
  return status;
}
