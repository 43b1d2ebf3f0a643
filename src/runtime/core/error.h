/* The message that goes with a negative status. Each thread has its own. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Why this thread's latest call failed, for those functions that say that they tell. */
const char* tw_error(void);
/* Begins such a call. */
void tw_clear_error(void);
/* Gives `status`. The first message of a call stands, as tidying up may fail too. */
__attribute__((format(printf, 2, 3))) int32_t tw_fail(int32_t status, const char* format, ...);
int32_t tw_no_host_memory(void);

#define TW_TRY(call)                  \
  do {                                \
    const int32_t failure = (call);   \
    if (failure != 0) return failure; \
  } while (0)

#ifdef __cplusplus
}
#endif
