/* Finds tensors of a call that share memory, for the compiler's process and for exports alike. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The addresses [begin, end) of a tensor. */
typedef struct {
  uintptr_t begin;
  uintptr_t end;
  int32_t position; /* Among the call's tensors. */
  uint8_t space;    /* Addresses in different spaces have nothing in common. */
  bool written;
} tw_region;

/* The order that `tw_find_overlap` needs. */
static inline bool tw_region_precedes(const tw_region* a, const tw_region* b) {
  if (a->space != b->space) return a->space < b->space;
  return a->begin != b->begin ? a->begin < b->begin : a->position < b->position;
}

/* Whether two overlap of which one is written. If so, gives their positions in rising order. */
static inline bool tw_find_overlap(const tw_region* sorted, int32_t count, int32_t* earlier,
                                   int32_t* later) {
  /* Of those that begin sooner in the space, the one that ends last, and the written one that does.
   */
  int32_t furthest = -1;
  int32_t furthest_written = -1;
  for (int32_t i = 0; i < count; ++i) {
    const tw_region* own = &sorted[i];
    if (i > 0 && own->space != sorted[i - 1].space) furthest = furthest_written = -1;
    if (own->begin == own->end) continue;
    const int32_t rival = own->written ? furthest : furthest_written;
    if (rival >= 0 && sorted[rival].end > own->begin) {
      const int32_t other = sorted[rival].position;
      *earlier = other < own->position ? other : own->position;
      *later = other < own->position ? own->position : other;
      return true;
    }
    if (furthest < 0 || sorted[furthest].end <= own->end) furthest = i;
    if (own->written) furthest_written = i;
  }
  return false;
}

#ifdef __cplusplus
}
#endif
