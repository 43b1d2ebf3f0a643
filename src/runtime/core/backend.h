/* What the CPU and GPUs each supply to run a plan, and what they share. */
#pragma once

#include <stddef.h>

#include "plan.h"

struct tw_backend {
  size_t instance_bytes; /* Of a struct that begins with a `tw_instance`, and starts as zeros. */
  int32_t (*load)(tw_instance* instance, const tw_plan_options* options);
  /* It also takes an instance whose loading failed. */
  void (*unload)(tw_instance* instance);
  int32_t (*run)(tw_instance* instance, const tw_plan_call* call);
};

int32_t tw_check_limits(const tw_limit* limits, int32_t count, const int64_t* values);
/* Gives `status` if it is not met. */
int32_t tw_check_requirement(const tw_requirement* requirement, const int64_t* values,
                             int32_t status);
/* As in kernel text. Returns whether the result fits. */
bool tw_combine(tw_operator op, int64_t a, int64_t b, int64_t* result);

/* Fills in the step's `sizes` from the call's `values`, and gives the variant that serves them. */
int32_t tw_dispatch(const tw_plan* plan, const tw_step* step, const int64_t* values,
                    int64_t* sizes);

/* The plan's status for what an entry of the step's `variant` has returned. */
int32_t tw_step_status(const tw_step* step, const tw_variant* variant, int32_t returned);
