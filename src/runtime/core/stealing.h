/* Sharing a loop's iterations among the seats of a team.
 *
 * Each seat has an equal home range. The ranges depend only on the two counts, so from call to call
 * the same data meets the same core's cache. A thread that has emptied its own steals from the
 * nearest that is not empty. The seats form a binary tree whose nodes say which parts are empty, so
 * that takes a number of steps that follows the tree's depth.
 *
 * Every word holds the number of the loop that last wrote it, so a new loop has nothing to reset.
 */
#pragma once

#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>

/* What two threads write lies so far apart, because processors fetch cache lines in pairs. */
#define TW_APART alignas(128)

typedef struct {
  TW_APART _Atomic uint64_t claimed; /* The grains taken from each end of the home range. */
  TW_APART _Atomic uint64_t emptied; /* Whether one half or both, of the node that splits here. */
} tw_seat;

typedef struct {
  uint16_t start, end;
} tw_seat_span;

typedef struct {
  tw_seat* seats;        /* They start as zeros. */
  tw_seat_span* domains; /* For each seat, those whose threads share its cache. */
} tw_seating;

typedef struct {
  tw_seating* seating;
  int64_t iterations;
  uint32_t number; /* Not 0, and new to these seats. */
  uint16_t homes;  /* The seats that have a range. Any others only steal. */
  uint16_t size;   /* The most threads that may come. */
} tw_loop;

/* One thread's view of a loop. */
typedef struct {
  tw_loop loop;
  int32_t seat;
  bool is_alone;
  /* The range that it takes from, which is cut into grains of 1 << shift iterations. */
  int32_t home;
  int32_t shift;
  int64_t start, length;
} tw_claimer;

/* Where the tree cuts the seats from `first` to before `end`: near their middle, and within a cache
 * domain only if they all share it. There are at least two. */
int32_t tw_split_seats(const tw_seating* seating, int32_t first, int32_t end);

tw_claimer tw_claimer_at(tw_loop loop, int32_t seat);
/* As `tw_claim`. */
bool tw_claim_or_steal(tw_claimer* claimer, int64_t range[2]);
