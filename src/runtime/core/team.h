/* Each thread that calls kernels has a team of the pool's threads, and no two teams share one.
 *
 * A team is kept from one parallel region to the next. Now and then its caller looks at the others
 * that may use its processors, and takes or gives up threads so that together they fill those and
 * no more. A caller that has started no region for a moment does not count. */
#pragma once

#include "pool_thread.h"

static inline int32_t least(int32_t a, int32_t b) { return a < b ? a : b; }
static inline int32_t most(int32_t a, int32_t b) { return a > b ? a : b; }

typedef struct tw_team {
  /* All members read these. */
  tw_seating seating;
  tw_thread** members;    /* By seat. Seat 0 is the caller's, and has none. */
  _Atomic bool has_moved; /* A member is in another cache domain than its seat says. */
  tw_affinity affinity;

  TW_APART _Atomic uint32_t use; /* Whoever has set it owns the rest. */
  uint32_t loop_number;
  int32_t room;     /* The length of the arrays. */
  int32_t largest;  /* The most threads that a region has asked for since the last survey. */
  int32_t cpu;      /* The caller's. */
  bool has_surplus; /* Of threads, which it could not give up within a region. */
  int64_t last_used, next_look, next_survey;

  /* These change only under the pool's lock. */
  int32_t size; /* With the caller. It is 0 while the team is not listed. */
  int32_t wanted;
  struct tw_team* next;
} tw_team;

/* Begins a region for up to `size` threads, and gives it a new loop number.
 * Returns null if this thread is inside a region already, or memory has run out. */
tw_team* tw_team_enter(int32_t size);
/* Within a region, adds threads that have become free. It leaves the old seats as they are. */
void tw_team_recruit(tw_team* team);
void tw_team_leave(tw_team* team);
