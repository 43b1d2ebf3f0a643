/* What the rest of the runtime needs to know of a context. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Equal slots of scratch memory in one mapping. */
typedef struct {
  char* base;
  size_t mapped;
  size_t stride;    /* From one slot to the next. */
  int64_t capacity; /* What each slot offers. */
} tw_arenas;

/* Whether the machine has so much memory to spare. It is asked only about large amounts. */
bool tw_memory_holds(int64_t bytes);

/* Gives empty arenas `slots` slots of at least `bytes`. Those that replace slots of `old` bytes get
 * room to grow further, which takes no memory until it is used. */
bool tw_map_arenas(tw_arenas* arenas, int32_t slots, int64_t bytes, int64_t old);
/* Makes each slot offer at least `bytes`. It leaves the arenas as they were if it fails. */
bool tw_grow_arenas(tw_arenas* arenas, int32_t slots, int64_t bytes);
void tw_release_arenas(const tw_arenas* arenas);

/* It passes between copies of the runtime: see TW_POOL_VERSION. */
struct tw_context {
  int32_t threads;
  tw_arenas call;
  tw_arenas workers; /* A slot for each thread. */
};

#ifdef __cplusplus
}
#endif
