/* The tables of an exported library. */
#pragma once

#include "../plan.h"
#include "api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  tilewright_signature signature;
  const tw_plan* plan;
  int32_t threads;
  const char* cpu;
  const char* const* instruction_sets; /* It ends in a null. */
} tw_library;

#ifdef __cplusplus
}
#endif
