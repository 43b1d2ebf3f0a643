/* This model keeps tensors from call to call, such as a cache of keys and values. It is called
 * through the two functions below, which are otherwise as those without a state. A function that
 * fails leaves the state as it was. Any kernel of the library can run any of its states. A
 * call fails if another thread changes the length of its state meanwhile. */
#ifndef tw_export_state_entries_
#define tw_export_state_entries_

#ifdef __cplusplus
extern "C" {
#endif

struct tilewright_state;

tilewright_status tw_export_output_shape_with_state(const struct tilewright_state* state,
                                                    const DLTensor* inputs, int32_t input_count,
                                                    int32_t output, int64_t* shape);
tilewright_status tw_export_run_with_state(tilewright_kernel* kernel,
                                           struct tilewright_state* state, const DLTensor* inputs,
                                           int32_t input_count, const DLTensor* outputs,
                                           int32_t output_count, void* stream);

/* These set `*made`, to null if they fail. A new state is empty, or holds zeros. */
tilewright_status tw_export_state_create(struct tilewright_state** made);
tilewright_status tw_export_state_copy(struct tilewright_state* state,
                                       struct tilewright_state** made);
/* The extent of the axes that grow; 0 if none does. */
int64_t tw_export_state_length(const struct tilewright_state* state);
/* Forgets all but the first `length` positions. */
tilewright_status tw_export_state_rewind(struct tilewright_state* state, int64_t length);
/* Makes it as a new one. In these two, `state` may be null. */
void tw_export_state_reset(struct tilewright_state* state);
void tw_export_state_destroy(struct tilewright_state* state);

#ifdef __cplusplus
}
#endif

#endif
