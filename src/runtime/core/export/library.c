/* The entry points of an exported library. Exporting puts the library's name in theirs. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../instruction_sets.h"
#include "../os.h"
#include "../state.h"
#include "arguments.h"

#pragma GCC visibility push(default)
#include "call_entries.h"
#include "entries.h"
#include "state_entries.h"
#pragma GCC visibility pop

_Static_assert(TILEWRIGHT_OUT_OF_MEMORY - TW_OUT_OF_MEMORY == 0 &&
                   TILEWRIGHT_DEVICE_FAILED - TW_DEVICE_FAILED == 0 &&
                   TILEWRIGHT_BAD_ARGUMENT - TW_BAD_ARGUMENT == 0 &&
                   TILEWRIGHT_CHECK_FAILED - TW_CHECK_FAILED == 0 &&
                   TILEWRIGHT_STOPPED - TW_STOPPED == 0,
               "the runtime's statuses are passed on as they are");

enum { kMaxThreads = 1024 };

/* Exporting writes it. */
extern const tw_library tw_tables __attribute__((visibility("hidden")));

struct tilewright_kernel {
  const tw_library* library;
  tw_instance* instance;
  int32_t device;
};

/* The C library has `pthread_atfork` only in an archive, which an export is linked without. So the
 * build sends the runtime's calls here. */
int __register_atfork(void (*before)(void), void (*parent)(void), void (*child)(void), void* owner);
int tw_at_fork(void (*before)(void), void (*parent)(void), void (*child)(void)) {
  return __register_atfork(before, parent, child, NULL);
}

static bool can_run(const tw_library* tables) {
  const char* const* name = tables->instruction_sets;
  while (*name && !tw_lacks_instructions(*name)) ++name;
  return !*name;
}

/* The first that this processor can run, or else the last. Every thread comes to the same one. */
static const tw_library* library(void) {
  static _Atomic(const tw_library*) chosen;
  const tw_library* tables = atomic_load_explicit(&chosen, memory_order_relaxed);
  if (tables) return tables;
  for (tables = &tw_tables; tables->next && !can_run(tables);) tables = tables->next;
  atomic_store_explicit(&chosen, tables, memory_order_relaxed);
  return tables;
}

static int32_t check_processor(void) {
  char missing[512] = "";
  for (const char* const* name = library()->instruction_sets; *name; ++name) {
    if (!tw_lacks_instructions(*name)) continue;
    const size_t used = strlen(missing);
    snprintf(missing + used, sizeof missing - used, "%s%s", used > 0 ? ", " : "", *name);
  }
  if (missing[0] == '\0') return TW_OK;
  return tw_fail(TILEWRIGHT_UNSUPPORTED_CPU, "this processor cannot run code for '%s': it lacks %s",
                 library()->cpu, missing);
}

int32_t tw_export_api_version(void) { return TILEWRIGHT_API_VERSION; }

const tilewright_signature* tw_export_signature(void) { return &library()->signature; }

tilewright_status tw_export_create(int32_t threads, int32_t device, tilewright_kernel** kernel) {
  tw_clear_error();
  if (!kernel) return tw_fail(TW_BAD_ARGUMENT, "the place for the kernel is a null pointer");
  *kernel = NULL;
  if (threads < 0 || threads > kMaxThreads) {
    return tw_fail(TW_BAD_ARGUMENT, "the number of threads must be from 0 to %d, not %d",
                   kMaxThreads, threads);
  }
  if (device < 0 || (device > 0 && library()->signature.device_type == kDLCPU)) {
    return tw_fail(TW_BAD_ARGUMENT, "'%s' cannot run on device %d", library()->signature.name,
                   device);
  }
  TW_TRY(check_processor());
  if (threads == 0) {
    threads = tw_available_threads();
    if (threads > library()->threads) threads = library()->threads;
  }
  /* An open device, and its handlers of forks, outlive every kernel. */
  if (library()->signature.device_type != kDLCPU) tw_os_stay_loaded(&tw_tables);

  tilewright_kernel* made = malloc(sizeof *made);
  if (!made) return tw_no_host_memory();
  *made = (tilewright_kernel){.library = library(), .device = device};
  const tw_plan_options options = {threads, device};
  const int32_t status = tw_plan_load(library()->plan, &options, &made->instance);
  if (status == TW_OK) {
    *kernel = made;
  } else {
    free(made);
  }
  return status;
}

static int32_t value_count(void) {
  return library()->plan->size_count + library()->plan->formula_count;
}

tilewright_status tw_export_output_shape(const DLTensor* inputs, int32_t input_count,
                                         int32_t output, int64_t* shape) {
  return tw_export_output_shape_with_state(NULL, inputs, input_count, output, shape);
}

tilewright_status tw_export_output_shape_with_state(const tw_state* state, const DLTensor* inputs,
                                                    int32_t input_count, int32_t output,
                                                    int64_t* shape) {
  tw_clear_error();
  const tilewright_signature* signature = &library()->signature;
  if (output < 0 || output >= signature->output_count) {
    return tw_fail(TW_BAD_ARGUMENT, "'%s' has no output number %d", signature->name, output);
  }
  const int32_t rank = signature->outputs[output].ndim;
  if (rank > 0 && !shape) {
    return tw_fail(TW_BAD_ARGUMENT, "the place for the shape is a null pointer");
  }
  int64_t values[value_count() + 1];
  TW_TRY(tw_bind_inputs(library(), state, inputs, input_count, values));
  const int32_t* extents = library()->plan->extents[signature->input_count + output];
  for (int32_t axis = 0; axis < rank; ++axis) {
    shape[axis] = tw_is_found(library()->plan, extents[axis]) ? -1 : values[extents[axis]];
  }
  return TILEWRIGHT_OK;
}

tilewright_status tw_export_run(tilewright_kernel* kernel, const DLTensor* inputs,
                                int32_t input_count, const DLTensor* outputs, int32_t output_count,
                                void* stream) {
  return tw_export_run_with_state(kernel, NULL, inputs, input_count, outputs, output_count, stream);
}

tilewright_status tw_export_run_with_state(tilewright_kernel* kernel, tw_state* state,
                                           const DLTensor* inputs, int32_t input_count,
                                           const DLTensor* outputs, int32_t output_count,
                                           void* stream) {
  const tilewright_call_options options = {stream, state};
  return tw_export_call(kernel, inputs, input_count, outputs, output_count, &options);
}

typedef struct {
  tilewright_call_options options;
  const DLTensor* outputs;
  int32_t device;
} caller;

static int32_t place_output(void* listener, int32_t parameter, const int64_t* values,
                            tw_gpu_tensor* tensor) {
  const caller* own = listener;
  const int32_t output = parameter - library()->signature.input_count;
  const tilewright_tensor_info* info = &library()->signature.outputs[output];
  int64_t shape[info->ndim + 1];
  for (int32_t axis = 0; axis < info->ndim; ++axis) {
    shape[axis] = values[library()->plan->extents[parameter][axis]];
  }
  DLTensor given = {NULL, {kDLCPU, 0}, info->ndim, info->dtype, shape};
  if (!own->options.place) {
    given = own->outputs[output];
  } else if (own->options.place(own->options.user, output, &given) != 0) {
    return tw_fail(TW_STOPPED, "the caller had no place for the output '%s'", info->name);
  }
  return tw_bind_found(library(), own->device, output, &given, values, tensor);
}

static bool should_stop(void* listener) {
  const tilewright_call_options* options = &((const caller*)listener)->options;
  return options->should_stop && options->should_stop(options->user) != 0;
}

tilewright_status tw_export_call(tilewright_kernel* kernel, const DLTensor* inputs,
                                 int32_t input_count, const DLTensor* outputs, int32_t output_count,
                                 const tilewright_call_options* options) {
  caller own = {options ? *options : (tilewright_call_options){NULL}, outputs};
  void* stream = own.options.stream;
  tw_state* state = own.options.state;
  tw_clear_error();
  if (!kernel || kernel->library != library()) {
    return tw_fail(TW_BAD_ARGUMENT, "the kernel was not created by the library of '%s'",
                   library()->signature.name);
  }
  if (stream && library()->signature.device_type != kDLCUDA) {
    return tw_fail(TW_BAD_ARGUMENT, "only a kernel for CUDA takes a stream");
  }
  int64_t values[value_count() + 1];
  TW_TRY(tw_bind_inputs(library(), state, inputs, input_count, values));

  const int32_t count = library()->plan->parameter_count;
  tw_gpu_tensor tensors[count + 1];
  void* copies[count + 1];
  for (int32_t i = 0; i < count; ++i) copies[i] = NULL;
  int32_t status = tw_bind_memory(library(), kernel->device, inputs, outputs, output_count, values,
                                  tensors, copies);
  if (status == TW_OK) {
    own.device = kernel->device;
    const tw_plan_call call = {tensors,          values,       stream,      NULL, state,
                               own.options.seed, place_output, should_stop, &own};
    status = tw_state_run(kernel->instance, &call);
  }
  for (int32_t i = 0; i < count; ++i) free(copies[i]);
  return status;
}

static int32_t check_state(const tw_state* state) {
  tw_clear_error();
  if (!state) return tw_fail(TW_BAD_ARGUMENT, "the state is a null pointer");
  return tw_state_check(library()->plan, state);
}

static int32_t clear_place(tw_state** made) {
  tw_clear_error();
  if (!made) return tw_fail(TW_BAD_ARGUMENT, "the place for the state is a null pointer");
  *made = NULL;
  return TW_OK;
}

tilewright_status tw_export_state_create(tw_state** made) {
  TW_TRY(clear_place(made));
  return tw_state_create(library()->plan, made);
}

tilewright_status tw_export_state_copy(tw_state* state, tw_state** made) {
  TW_TRY(clear_place(made));
  TW_TRY(check_state(state));
  return tw_state_copy(state, made);
}

int64_t tw_export_state_length(const tw_state* state) { return state ? tw_state_length(state) : 0; }

tilewright_status tw_export_state_rewind(tw_state* state, int64_t length) {
  TW_TRY(check_state(state));
  return tw_state_rewind(state, length);
}

void tw_export_state_reset(tw_state* state) {
  if (state) tw_state_reset(state);
}

void tw_export_state_destroy(tw_state* state) { tw_state_destroy(state); }

void tw_export_destroy(tilewright_kernel* kernel) {
  if (!kernel) return;
  tw_plan_unload(kernel->instance);
  free(kernel);
}

const char* tw_export_last_error(void) { return tw_error(); }
