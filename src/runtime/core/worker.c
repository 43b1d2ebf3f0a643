#include "worker.h"

#include <stdbool.h>

#include "context.h"
#include "processor.h"

/* A claim takes this fraction of what is left: few claims in all, and small ones at the end. */
enum { kClaimDivisor = 8 };

/* The log of the iterations in a grain, which is 0 unless their count needs over 31 bits. */
static int grain_shift(int64_t iterations) {
  return iterations <= INT32_MAX ? 0 : 33 - __builtin_clzll(iterations);
}

static uint64_t pack(uint64_t start, uint64_t end) { return start | end << 32; }

void tw_share_out(tw_worker* team, int32_t team_size, tw_context* context, tw_task task,
                  const void* captured, int64_t iterations) {
  const uint64_t grains = ((uint64_t)(iterations - 1) >> grain_shift(iterations)) + 1;
  const uint32_t float_mode = tw_float_mode();
  const tw_arenas* arenas = &context->workers;
  uint64_t start = 0;
  for (int32_t i = 0; i < team_size; ++i) {
    /* Rounded up, since the caller starts first. */
    const uint64_t end = (grains * (i + 1) + team_size - 1) / team_size;
    tw_worker* seat = &team[i];
    atomic_store_explicit(&seat->unclaimed, pack(start, end), memory_order_relaxed);
    seat->iterations = iterations;
    seat->task = task;
    seat->context = context;
    seat->captured = captured;
    seat->arena = arenas->base ? arenas->base + i * arenas->stride : NULL;
    seat->float_mode = float_mode;
    seat->index = (uint16_t)i;
    seat->team_size = (uint16_t)team_size;
    start = end;
  }
}

/* The owner of a home range takes from its start, and others from its end. */
static bool take(const tw_worker* taker, tw_worker* home, int64_t range[2]) {
  uint64_t seen = atomic_load_explicit(&home->unclaimed, memory_order_relaxed);
  uint64_t first;
  uint64_t count;
  uint64_t rest;
  do {
    const uint64_t start = (uint32_t)seen;
    const uint64_t end = seen >> 32;
    if (start == end) return false;
    count = taker->team_size == 1 ? end - start : (end - start - 1) / kClaimDivisor + 1;
    first = taker == home ? start : end - count;
    rest = taker == home ? pack(start + count, end) : pack(start, first);
  } while (!atomic_compare_exchange_weak_explicit(&home->unclaimed, &seen, rest,
                                                  memory_order_relaxed, memory_order_relaxed));

  const int shift = grain_shift(taker->iterations);
  const uint64_t last = (first + count) << shift;
  range[0] = (int64_t)(first << shift);
  range[1] = last < (uint64_t)taker->iterations ? (int64_t)last : taker->iterations;
  return true;
}

int32_t tw_claim(tw_worker* worker, int64_t range[2]) {
  tw_worker* team = worker - worker->index;
  int32_t home = worker->index;
  do {
    if (take(worker, &team[home], range)) return 1;
    if (++home == worker->team_size) home = 0;
  } while (home != worker->index);
  return 0;
}

void* tw_worker_arena(tw_worker* worker) { return worker->arena; }
