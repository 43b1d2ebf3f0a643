/* The tensors that the calls of a plan hand on to one another, on the processor.
 *
 * Every function that gives a status tells `tw_error` why it failed, and has then changed nothing.
 * Threads that use one state take turns. */
#pragma once

#include "plan.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tilewright_state tw_state;

/* It has a length of 0, and holds zeros. The plan must outlive it. */
int32_t tw_state_create(const tw_plan* plan, tw_state** state);
int32_t tw_state_copy(tw_state* state, tw_state** copy);
void tw_state_destroy(tw_state* state);

int64_t tw_state_length(const tw_state* state);
int32_t tw_state_rewind(tw_state* state, int64_t length);
/* Makes it as it was created, and gives back its memory. */
void tw_state_reset(tw_state* state);

/* Fails unless the state is one of the plan's, or is null and the plan keeps none. */
int32_t tw_state_check(const tw_plan* plan, const tw_state* state);
/* Runs the plan and, if the call has a state, moves that on. */
int32_t tw_state_run(tw_instance* instance, const tw_plan_call* call);
/* Of an operand's `place`. */
void* tw_state_address(const tw_state* state, int64_t place);

#ifdef __cplusplus
}
#endif
