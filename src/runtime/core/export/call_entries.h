/* This model may need more of a call than `run` takes. */
#ifndef TILEWRIGHT_CALL_OPTIONS_
#define TILEWRIGHT_CALL_OPTIONS_

/* The status of a call that its `should_stop` or its `place` ended. */
#define TILEWRIGHT_STOPPED ((tilewright_status)(-6))

/* Any of them may be null. */
typedef struct {
  void* stream;
  struct tilewright_state* state;
  const uint64_t* seed; /* Calls with one seed draw the same random numbers. */
  /* Gives memory to an output whose shape depends on data, as the call ends. `tensor` has its type
   * and its shape, which lasts until this returns. Set its `data`, and its `device` unless that is
   * the host. Return 0, or else the call fails. */
  int32_t (*place)(void* user, int32_t output, DLTensor* tensor);
  /* It is asked after each trip of a model's loop. Unless it returns 0, the call fails. */
  int32_t (*should_stop)(void* user);
  void* user;
} tilewright_call_options;

#endif

#ifndef tw_export_call_entries_
#define tw_export_call_entries_

#ifdef __cplusplus
extern "C" {
#endif

/* As `run`, with `options`, which may be null. If they have a `place`, each output whose shape
 * depends on data gets its memory there, and its entry in `outputs` is not looked at. If not, that
 * entry must have the shape that the call finds. */
tilewright_status tw_export_call(tilewright_kernel* kernel, const DLTensor* inputs,
                                 int32_t input_count, const DLTensor* outputs, int32_t output_count,
                                 const tilewright_call_options* options);

#ifdef __cplusplus
}
#endif

#endif
