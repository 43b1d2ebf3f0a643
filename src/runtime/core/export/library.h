/* The tables of an exported library. */
#pragma once

#include "../plan.h"
#include "api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* There is one for each target, and all have the same signature. */
typedef struct tw_library {
  tilewright_signature signature;
  const tw_plan* plan;
  int32_t threads;
  const char* cpu;
  const char* const* instruction_sets; /* It ends in a null. */
  const struct tw_library* next;       /* It serves a processor that cannot run this one. */
} tw_library;

#ifdef __cplusplus
}
#endif
