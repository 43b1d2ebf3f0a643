#include "stealing.h"

#include <stdatomic.h>

/* A claim takes this fraction of what is left: few claims in all, and small ones at the end. */
enum { kClaimDivisor = 8 };
/* A count of grains has so many bits. */
enum { kGrainBits = 16 };

int32_t tw_split_seats(const tw_seating* seating, int32_t first, int32_t end) {
  const int32_t middle = (first + end + 1) / 2;
  const tw_seat_span domain = seating->domains[middle];
  if (domain.end >= end) return domain.start > first ? domain.start : middle;
  const bool start_is_nearer = middle - domain.start <= domain.end - middle;
  return domain.start > first && start_is_nearer ? domain.start : domain.end;
}

/* Rounded up, since the caller starts first. */
static int64_t start_of_home(const tw_loop* loop, int64_t home) {
  const int64_t rest = loop->iterations % loop->homes;
  return loop->iterations / loop->homes * home + (rest * home + loop->homes - 1) / loop->homes;
}

static void go_to_home(tw_claimer* claimer, int32_t home) {
  claimer->home = home;
  claimer->start = start_of_home(&claimer->loop, home);
  claimer->length = start_of_home(&claimer->loop, home + 1) - claimer->start;
  const int32_t excess = 64 - __builtin_clzll(claimer->length) - (kGrainBits - 1);
  claimer->shift = excess > 0 ? excess : 0;
}

tw_claimer tw_claimer_at(tw_loop loop, int32_t seat) {
  tw_claimer claimer = {loop, seat};
  go_to_home(&claimer, seat % loop.homes);
  return claimer;
}

static uint64_t one_half_empty(const tw_loop* loop) { return 2 * (uint64_t)loop->number; }
static uint64_t both_halves_empty(const tw_loop* loop) { return one_half_empty(loop) + 1; }

/* Tells the nodes above `home` that it is empty. Returns whether all of these seats now are. */
static bool mark_empty(const tw_loop* loop, int32_t home, int32_t first, int32_t end) {
  if (end - first == 1) return true;
  const int32_t middle = tw_split_seats(loop->seating, first, end);
  const bool half_is_empty =
      home < middle ? mark_empty(loop, home, first, middle) : mark_empty(loop, home, middle, end);
  /* The root's mark would cost a team of two more than it saves. */
  if (!half_is_empty || end - first == loop->homes) return false;
  _Atomic uint64_t* emptied = &loop->seating->seats[middle].emptied;
  const uint64_t half = one_half_empty(loop);
  if (atomic_exchange_explicit(emptied, half, memory_order_relaxed) != half) return false;
  atomic_store_explicit(emptied, both_halves_empty(loop), memory_order_relaxed);
  return true;
}

/* The owner of a home range takes from its start, and others from its end. */
static bool take(const tw_claimer* claimer, int64_t range[2]) {
  const tw_loop* loop = &claimer->loop;
  const uint32_t grains = (uint32_t)((claimer->length - 1) >> claimer->shift) + 1;
  /* It leaves enough for the threads that may yet come. */
  const uint32_t most = grains * loop->homes / (loop->size * kClaimDivisor / 2) + 1;
  const bool is_owner = claimer->home == claimer->seat;

  _Atomic uint64_t* claimed = &loop->seating->seats[claimer->home].claimed;
  uint64_t seen = atomic_load_explicit(claimed, memory_order_relaxed);
  uint64_t first;
  uint64_t next;
  uint32_t left;
  uint32_t count;
  do {
    const uint32_t taken = seen >> 32 == loop->number ? (uint32_t)seen : 0;
    const uint32_t from_start = taken >> kGrainBits;
    left = grains - from_start - (uint16_t)taken;
    if (left == 0) return false;
    count = claimer->is_alone ? left : (left - 1) / kClaimDivisor + 1;
    if (count > most) count = most;
    first = is_owner ? from_start : from_start + left - count;
    next = (uint64_t)loop->number << 32 | (taken + (is_owner ? count << kGrainBits : count));
  } while (!atomic_compare_exchange_weak_explicit(claimed, &seen, next, memory_order_relaxed,
                                                  memory_order_relaxed));
  if (count == left) mark_empty(loop, claimer->home, 0, loop->homes);

  const bool reaches_end = first + count == grains;
  range[0] = claimer->start + (int64_t)(first << claimer->shift);
  range[1] = claimer->start +
             (reaches_end ? claimer->length : (int64_t)((first + count) << claimer->shift));
  return true;
}

/* It tries the half with its own seat first. Elsewhere the bits of `turns` choose, so that thieves
 * spread out. */
static bool steal(tw_claimer* claimer, int32_t first, int32_t end, int32_t turns,
                  int64_t range[2]) {
  if (end - first == 1) {
    if (first == claimer->home) return false;
    go_to_home(claimer, first);
    return take(claimer, range);
  }
  const tw_loop* loop = &claimer->loop;
  const int32_t middle = tw_split_seats(loop->seating, first, end);
  if (atomic_load_explicit(&loop->seating->seats[middle].emptied, memory_order_relaxed) ==
      both_halves_empty(loop)) {
    return false;
  }
  const bool is_inside = first <= claimer->seat && claimer->seat < end;
  const bool upper_first = is_inside ? claimer->seat >= middle : (turns & 1) != 0;
  if (!is_inside) turns >>= 1;
  return (upper_first && steal(claimer, middle, end, turns, range)) ||
         steal(claimer, first, middle, turns, range) ||
         (!upper_first && steal(claimer, middle, end, turns, range));
}

bool tw_claim_or_steal(tw_claimer* claimer, int64_t range[2]) {
  return take(claimer, range) || steal(claimer, 0, claimer->loop.homes, claimer->seat, range);
}
