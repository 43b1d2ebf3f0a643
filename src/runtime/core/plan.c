/* All of a plan that is alike on the CPU and on GPUs. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend.h"

int32_t tw_check_limits(const tw_limit* limits, int32_t count, const int64_t* values) {
  for (const tw_limit* limit = limits; limit < limits + count; ++limit) {
    const int64_t value = values[limit->value];
    if (value >= limit->lo && value <= limit->hi) continue;
    return tw_fail(TW_BAD_ARGUMENT,
                   "%s is %" PRId64 " in this call, but must be from %" PRId64 " to %" PRId64,
                   limit->what, value, limit->lo, limit->hi);
  }
  return TW_OK;
}

int32_t tw_check_requirement(const tw_requirement* requirement, const int64_t* values,
                             int32_t status) {
  if (values[requirement->margin] >= 0) return TW_OK;
  char sizes[1024] = "";
  for (int32_t i = 0; i < requirement->size_count; ++i) {
    const size_t used = strlen(sizes);
    snprintf(sizes + used, sizeof sizes - used, "%s%s = %" PRId64, i > 0 ? ", " : "",
             requirement->names[i], values[requirement->sizes[i]]);
  }
  return tw_fail(status, "%s%s%s", requirement->what, sizes[0] ? ", but the call has " : "", sizes);
}

bool tw_combine(tw_operator op, int64_t a, int64_t b, int64_t* result) {
  if (op == TW_ADD) return !__builtin_add_overflow(a, b, result);
  if (op == TW_SUBTRACT) return !__builtin_sub_overflow(a, b, result);
  if (op == TW_MULTIPLY) return !__builtin_mul_overflow(a, b, result);
  if (op == TW_MIN || op == TW_MAX) {
    *result = (a < b) == (op == TW_MIN) ? a : b;
  } else if (b == 0) {
    *result = 0;
  } else if (a == INT64_MIN && b == -1) {
    return false;
  } else {
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = op == TW_FLOOR_DIVIDE ? a / b - rounded_up : a % b + (rounded_up ? b : 0);
  }
  return true;
}

int32_t tw_plan_evaluate(const tw_plan* plan, int64_t* values) {
  tw_clear_error();
  const int32_t sizes = plan->size_count;
  TW_TRY(tw_check_limits(plan->limits, sizes, values));
  for (int32_t i = 0; i < plan->formula_count; ++i) {
    const tw_formula* formula = &plan->formulas[i];
    if (formula->op == TW_NUMBER || formula->op == TW_FOUND) {
      values[sizes + i] = formula->a;
    } else if (!tw_combine(formula->op, values[formula->a], values[formula->b],
                           &values[sizes + i])) {
      return tw_fail(TW_BAD_ARGUMENT, "a tensor is too large to address at the sizes of this call");
    }
  }
  for (int32_t i = 0; i < plan->requirement_count; ++i) {
    TW_TRY(tw_check_requirement(&plan->requirements[i], values, TW_BAD_ARGUMENT));
  }
  return tw_check_limits(plan->limits + sizes, plan->limit_count - sizes, values);
}

static bool serves(const tw_variant* variant, const int64_t* sizes, int32_t count) {
  for (int32_t i = 0; i < count; ++i) {
    if (sizes[i] < variant->lo[i] || sizes[i] > variant->hi[i]) return false;
  }
  return true;
}

int32_t tw_dispatch(const tw_plan* plan, const tw_step* step, const int64_t* values,
                    int64_t* sizes) {
  for (int32_t i = 0; i < step->size_count; ++i) sizes[i] = values[step->sizes[i]];
  int32_t variant = step->first_variant;
  while (variant < step->last_variant &&
         !serves(&plan->variants[variant], sizes, step->size_count)) {
    ++variant;
  }
  return variant;
}

int32_t tw_step_status(const tw_step* step, const tw_variant* variant, int32_t returned) {
  if (returned == TW_OK) return TW_OK;
  if (returned > 0) {
    return tw_fail(TW_CHECK_FAILED, "%s", step->checks[variant->first_check + returned - 1]);
  }
  const char* colon = step->label[0] == '\0' ? "" : ": ";
  /* A device has given its own reason already. */
  return tw_fail(returned, "%s%sout of memory for the kernel's scratch space", step->label, colon);
}

int32_t tw_plan_load(const tw_plan* plan, const tw_plan_options* options, tw_instance** instance) {
  tw_clear_error();
  tw_instance* made = calloc(1, plan->backend->instance_bytes);
  if (!made) return tw_no_host_memory();
  made->plan = plan;
  const int32_t status = plan->backend->load(made, options);
  if (status == TW_OK) {
    *instance = made;
  } else {
    tw_plan_unload(made);
  }
  return status;
}

void tw_plan_unload(tw_instance* instance) {
  if (!instance) return;
  instance->plan->backend->unload(instance);
  free(instance);
}

int32_t tw_plan_run(tw_instance* instance, const tw_plan_call* call) {
  tw_clear_error();
  return instance->plan->backend->run(instance, call);
}
