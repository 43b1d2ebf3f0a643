#include "arguments.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../overlap.h"

/* One tensor of a call, beside what the library expects there. */
typedef struct {
  const tilewright_signature* signature;
  const char* role;
  const tilewright_tensor_info* info;
  const int32_t* extents;
  const DLTensor* given;
} argument;

/* The outputs are counted on from the inputs. */
static argument argument_at(const tw_library* library, int32_t position, const DLTensor* inputs,
                            const DLTensor* outputs) {
  const tilewright_signature* signature = &library->signature;
  const int32_t* extents = library->plan->extents[position];
  const int32_t output = position - signature->input_count;
  if (output >= 0) {
    return (argument){signature, "output", &signature->outputs[output], extents, &outputs[output]};
  }
  const tilewright_tensor_info* info = &signature->inputs[position];
  return (argument){signature, info->is_inout ? "inout" : "input", info, extents,
                    &inputs[position]};
}

__attribute__((format(printf, 2, 3))) static int32_t refuse(const argument* tensor,
                                                            const char* format, ...) {
  char fault[512];
  va_list values;
  va_start(values, format);
  vsnprintf(fault, sizeof fault, format, values);
  va_end(values);
  return tw_fail(TW_BAD_ARGUMENT, "%s '%s' of '%s' %s", tensor->role, tensor->info->name,
                 tensor->signature->name, fault);
}

static int32_t check_count(const tw_library* library, const char* noun, int32_t expected,
                           const DLTensor* given, int32_t count) {
  if (!given) count = 0;
  if (count == expected) return TW_OK;
  return tw_fail(TW_BAD_ARGUMENT, "'%s' has %d %s%s, but the call has %d", library->signature.name,
                 expected, noun, expected == 1 ? "" : "s", count);
}

typedef struct {
  char text[48];
} type_name;

static type_name name_of(DLDataType type) {
  static const char* const kPrefixes[] = {"i", "u", "f", NULL, "bf"};
  enum { kBool = 6 }; /* Older headers of DLPack lack it. */
  type_name name = {"bool"};
  if (type.lanes == 1 && type.code == kBool && type.bits == 8) return name;
  if (type.lanes == 1 && type.code <= kDLBfloat && kPrefixes[type.code]) {
    snprintf(name.text, sizeof name.text, "%s%d", kPrefixes[type.code], type.bits);
  } else {
    snprintf(name.text, sizeof name.text, "code %d, %d bits, %d lanes", type.code, type.bits,
             type.lanes);
  }
  return name;
}

static int32_t check_type(const argument* tensor) {
  const DLDataType expected = tensor->info->dtype;
  const DLDataType type = tensor->given->dtype;
  if (type.code != expected.code || type.bits != expected.bits || type.lanes != 1) {
    return refuse(tensor, "must have dtype %s, but has %s", name_of(expected).text,
                  name_of(type).text);
  }
  if (tensor->given->ndim != tensor->info->ndim) {
    return refuse(tensor, "must have rank %d, but has rank %d", tensor->info->ndim,
                  tensor->given->ndim);
  }
  return tensor->given->ndim > 0 && !tensor->given->shape ? refuse(tensor, "has no shape") : TW_OK;
}

static int32_t check_shape(const argument* tensor, const int64_t* values) {
  for (int32_t axis = 0; axis < tensor->info->ndim; ++axis) {
    const int64_t expected = values[tensor->extents[axis]];
    if (tensor->given->shape[axis] == expected) continue;
    return refuse(tensor, "has the wrong shape: axis %d is %" PRId64 ", but must be %" PRId64, axis,
                  tensor->given->shape[axis], expected);
  }
  return TW_OK;
}

int32_t tw_bind_inputs(const tw_library* library, const tw_state* state, const DLTensor* inputs,
                       int32_t count, int64_t* values) {
  const tilewright_signature* signature = &library->signature;
  TW_TRY(check_count(library, "input", signature->input_count, inputs, count));
  TW_TRY(tw_state_check(library->plan, state));
  bool known[signature->size_count + 1];
  for (int32_t size = 0; size < signature->size_count; ++size) {
    values[size] = signature->sizes[size].lo;
    known[size] = signature->sizes[size].lo == signature->sizes[size].hi;
  }
  const int32_t length = library->plan->state.length;
  if (length >= 0) {
    values[length] = tw_state_length(state);
    known[length] = true;
  }
  for (int32_t i = 0; i < signature->input_count; ++i) {
    const argument input = argument_at(library, i, inputs, inputs);
    TW_TRY(check_type(&input));
    for (int32_t axis = 0; axis < input.info->ndim; ++axis) {
      const int32_t size = input.extents[axis];
      if (size >= signature->size_count || known[size]) continue;
      values[size] = input.given->shape[axis];
      known[size] = true;
    }
  }
  TW_TRY(tw_plan_evaluate(library->plan, values));
  for (int32_t i = 0; i < signature->input_count; ++i) {
    const argument input = argument_at(library, i, inputs, inputs);
    TW_TRY(check_shape(&input, values));
  }
  return TW_OK;
}

/* The stride of an axis with one element means nothing. */
static bool is_dense(const DLTensor* tensor) {
  int64_t stride = 1;
  for (int32_t axis = tensor->ndim; tensor->strides && axis-- > 0;) {
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != stride) return false;
    stride *= tensor->shape[axis];
  }
  return true;
}

/* Copies the elements from `axis` inward in row-major order, and gives the end of the copy. */
static char* gather(const DLTensor* tensor, int32_t axis, const char* from, char* to) {
  const int64_t element = tensor->dtype.bits / 8;
  if (axis == tensor->ndim) return (char*)memcpy(to, from, (size_t)element) + element;
  for (int64_t i = 0; i < tensor->shape[axis]; ++i) {
    to = gather(tensor, axis + 1, from + i * tensor->strides[axis] * element, to);
  }
  return to;
}

/* Negative if it is too large. */
static int64_t bytes_of(const DLTensor* tensor) {
  int64_t bytes = tensor->dtype.bits / 8;
  bool overflowed = false;
  for (int32_t axis = 0; axis < tensor->ndim; ++axis) {
    if (tensor->shape[axis] == 0) return 0;
    overflowed |= __builtin_mul_overflow(bytes, tensor->shape[axis], &bytes);
  }
  return overflowed ? -1 : bytes;
}

static int32_t locate(const argument* tensor, int32_t device, tw_gpu_tensor* found, void** copy) {
  const DLTensor* given = tensor->given;
  const DLDeviceType place = given->device.device_type;
  found->on_host = place == kDLCPU || place == kDLCUDAHost;
  if (!found->on_host && tensor->signature->device_type != kDLCUDA) {
    return refuse(tensor, "must be on the host");
  }
  if (!found->on_host && (place != kDLCUDA || given->device.device_id != device)) {
    return refuse(tensor, "must be on the host or on CUDA device %d", device);
  }
  found->bytes = bytes_of(given);
  if (found->bytes < 0) return refuse(tensor, "is too large");
  if (found->bytes == 0) return TW_OK;
  if (!given->data) return refuse(tensor, "has a null pointer for its data");

  found->data = (char*)given->data + given->byte_offset;
  const bool dense = is_dense(given);
  if (dense && (uintptr_t)found->data % (given->dtype.bits / 8) == 0) return TW_OK;
  if (found->written || !found->on_host) {
    return refuse(tensor, "must be dense, in row-major order, and aligned to its elements");
  }
  *copy = malloc((size_t)found->bytes);
  if (!*copy) return tw_no_host_memory();
  if (dense) {
    memcpy(*copy, found->data, (size_t)found->bytes);
  } else {
    gather(given, 0, found->data, *copy);
  }
  found->data = *copy;
  return TW_OK;
}

static int by_address(const void* a, const void* b) { return tw_region_precedes(a, b) ? -1 : 1; }

static int32_t check_overlaps(const tw_library* library, const DLTensor* inputs,
                              const DLTensor* outputs, const tw_gpu_tensor* tensors) {
  const int32_t count = library->plan->parameter_count;
  tw_region regions[count + 1];
  for (int32_t i = 0; i < count; ++i) {
    const tw_gpu_tensor* tensor = &tensors[i];
    const uintptr_t begin = (uintptr_t)tensor->data;
    regions[i] = (tw_region){begin, begin + tensor->bytes, i, !tensor->on_host, tensor->written};
  }
  qsort(regions, (size_t)count, sizeof *regions, by_address);
  int32_t first = 0;
  int32_t second = 0;
  if (!tw_find_overlap(regions, count, &first, &second)) return TW_OK;
  const argument earlier = argument_at(library, first, inputs, outputs);
  const argument later = argument_at(library, second, inputs, outputs);
  return refuse(&later, "overlaps %s '%s' in memory", earlier.role, earlier.info->name);
}

int32_t tw_bind_found(const tw_library* library, int32_t device, int32_t output,
                      const DLTensor* given, const int64_t* values, tw_gpu_tensor* tensor) {
  const tilewright_signature* signature = &library->signature;
  const argument found = {signature, "output", &signature->outputs[output],
                          library->plan->extents[signature->input_count + output], given};
  TW_TRY(check_type(&found));
  TW_TRY(check_shape(&found, values));
  return locate(&found, device, tensor, NULL);
}

static bool is_found(const tw_plan* plan, const argument* tensor) {
  for (int32_t axis = 0; axis < tensor->info->ndim; ++axis) {
    if (tw_is_found(plan, tensor->extents[axis])) return true;
  }
  return false;
}

int32_t tw_bind_memory(const tw_library* library, int32_t device, const DLTensor* inputs,
                       const DLTensor* outputs, int32_t output_count, const int64_t* values,
                       tw_gpu_tensor* tensors, void** copies) {
  TW_TRY(check_count(library, "output", library->signature.output_count, outputs, output_count));
  for (int32_t i = 0; i < library->plan->parameter_count; ++i) {
    const argument tensor = argument_at(library, i, inputs, outputs);
    const bool is_output = i >= library->signature.input_count;
    if (is_found(library->plan, &tensor)) {
      tensors[i] = (tw_gpu_tensor){.on_host = true};
      continue;
    }
    if (is_output) {
      TW_TRY(check_type(&tensor));
      TW_TRY(check_shape(&tensor, values));
    }
    const bool is_inout = tensor.info->is_inout;
    tensors[i] = (tw_gpu_tensor){.written = is_output || is_inout, .updated = is_inout};
    TW_TRY(locate(&tensor, device, &tensors[i], &copies[i]));
  }
  return check_overlaps(library, inputs, outputs, tensors);
}
