/* The functions of one library. Each is safe to call from many threads at once. */
#ifndef tw_export_entries_
#define tw_export_entries_

#ifdef __cplusplus
extern "C" {
#endif

/* The TILEWRIGHT_API_VERSION that the library was written for. */
int32_t tw_export_api_version(void);

/* What a call takes and gives. It lasts as long as the library. */
const tilewright_signature* tw_export_signature(void);

/* Sets `*kernel`, to null if it fails. With 0 `threads` it uses as many as it was compiled for, or
 * as the process may use if those are fewer. `device` says which GPU; on the CPU it is 0. */
tilewright_status tw_export_create(int32_t threads, int32_t device, tilewright_kernel** kernel);

/* Fills `shape` with the extents of output number `output` for these inputs, whose data is not
 * looked at. An extent that depends on data is -1. */
tilewright_status tw_export_output_shape(const DLTensor* inputs, int32_t input_count,
                                         int32_t output, int64_t* shape);

/* Computes the outputs. What it writes must be dense, aligned to its elements, and apart from every
 * other tensor. An input on the host may have any layout, and is copied unless it is dense.
 *
 * A library for a GPU copies tensors that are on the host. One for CUDA uses those on its device in
 * place, and adds its work to `stream`, a CUstream or cudaStream_t; it may return before that has
 * run, unless an output is on the host. For any other, `stream` is null. */
tilewright_status tw_export_run(tilewright_kernel* kernel, const DLTensor* inputs,
                                int32_t input_count, const DLTensor* outputs, int32_t output_count,
                                void* stream);

/* No call may be using `kernel`. It may be null. */
void tw_export_destroy(tilewright_kernel* kernel);

/* Why this thread's latest call that gives a status failed, or "". The next such call ends it. */
const char* tw_export_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
