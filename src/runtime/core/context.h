/* What the pool needs to know of a context. */
#pragma once

#include <stddef.h>

#include "core.h"

/* Equal slots of scratch memory in one mapping. */
typedef struct {
  char* base;
  size_t mapped;
  size_t stride;    /* From one slot to the next. */
  int64_t capacity; /* What each slot offers. */
} tw_arenas;

struct tw_context {
  int32_t threads;
  tw_arenas call;
  tw_arenas workers; /* A slot for each thread. */
};
