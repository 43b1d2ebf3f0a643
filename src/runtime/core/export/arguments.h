/* The checks of a call's tensors. Each function tells `tw_error` why it failed. */
#pragma once

#include "../state.h"
#include "library.h"

/* Checks the state and the inputs' types and shapes, and fills in all the plan's `values` from
 * them. */
int32_t tw_bind_inputs(const tw_library* library, const tw_state* state, const DLTensor* inputs,
                       int32_t count, int64_t* values);

/* Checks the outputs and all the memory, and fills in one of `tensors` for each parameter. An input
 * that is not dense is copied to `copies[i]`, which starts as null and is the caller's to free. */
int32_t tw_bind_memory(const tw_library* library, int32_t device, const DLTensor* inputs,
                       const DLTensor* outputs, int32_t output_count, const int64_t* values,
                       tw_gpu_tensor* tensors, void** copies);

/* Checks an output whose shape the call has found. `tw_bind_memory` passes over those. */
int32_t tw_bind_found(const tw_library* library, int32_t device, int32_t output,
                      const DLTensor* given, const int64_t* values, tw_gpu_tensor* tensor);
