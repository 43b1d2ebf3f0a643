/* The memory of a state on a GPU. Its first call allocates it there. */
#pragma once

#include "../state.h"
#include "driver.h"

/* These are called between `tw_gpu_enter` and `tw_gpu_leave`. */

/* Waits for the earlier work on the state, unless that is in this queue. */
int32_t tw_begin_state(const tw_plan* plan, tw_state* state, tw_queue queue);
/* Counts the work that is in the queue now as the state's. */
int32_t tw_end_state(tw_state* state, tw_queue queue);
/* Of an operand's `place`. */
void* tw_state_memory(tw_state* state, int64_t place);
