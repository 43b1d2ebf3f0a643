/* The tensors that the calls of a plan hand on to one another.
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
/* Which of its tensor's two offsets that is now. */
int tw_state_turn(const tw_state* state, int64_t place);

/* What a device holds in place of the state's own memory. It starts a struct of the backend's. */
typedef struct tw_device_state tw_device_state;
struct tw_device_state {
  int32_t (*copy)(tw_device_state* state, tw_device_state** copy);
  void (*destroy)(tw_device_state* state);
};
/* For the call that holds it. It then takes no call until it is reset. */
void tw_tear_state(tw_state* state);
/* Null until a backend sets it. */
tw_device_state** tw_state_on_device(tw_state* state);

#ifdef __cplusplus
}
#endif
