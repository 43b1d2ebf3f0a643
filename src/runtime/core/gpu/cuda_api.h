/* The part of CUDA's driver API that is used, so that no toolkit is needed to build. A test
 * compares all of it with cuda.h. Every function gives a `CUresult`, and handles are `void*`. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef unsigned long long tw_cuda_address;

/* `CUmemPoolProps`. */
typedef struct {
  int allocation_type;
  int handle_types;
  int location_type;
  int location_id;
  void* zeros[9];
} tw_cuda_pool_properties;

/* `CUDA_KERNEL_NODE_PARAMS_v2`. */
typedef struct {
  void* function;
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void** arguments;
  void* zeros[3];
} tw_cuda_node;

#ifdef __cplusplus
}
#endif

#define TW_CUDA_FUNCTIONS(X)                                                                     \
  X(cuInit, unsigned)                                                                            \
  X(cuDriverGetVersion, int*)                                                                    \
  X(cuGetErrorName, int, const char**)                                                           \
  X(cuGetErrorString, int, const char**)                                                         \
  X(cuDeviceGetCount, int*)                                                                      \
  X(cuDeviceGet, int*, int)                                                                      \
  X(cuDeviceGetName, char*, int, int)                                                            \
  X(cuDeviceGetAttribute, int*, int, int)                                                        \
  X(cuDeviceTotalMem_v2, size_t*, int)                                                           \
  X(cuDevicePrimaryCtxRetain, void**, int)                                                       \
  X(cuCtxPushCurrent_v2, void*)                                                                  \
  X(cuCtxPopCurrent_v2, void**)                                                                  \
  X(cuCtxSynchronize, void)                                                                      \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                     \
  X(cuStreamCreate, void**, unsigned)                                                            \
  X(cuStreamIsCapturing, void*, int*)                                                            \
  X(cuStreamSynchronize, void*)                                                                  \
  X(cuStreamWaitEvent, void*, void*, unsigned)                                                   \
  X(cuEventCreate, void**, unsigned)                                                             \
  X(cuEventRecord, void*, void*)                                                                 \
  X(cuEventQuery, void*)                                                                         \
  X(cuEventSynchronize, void*)                                                                   \
  X(cuEventElapsedTime, float*, void*, void*)                                                    \
  X(cuEventDestroy_v2, void*)                                                                    \
  X(cuMemPoolCreate, void**, const tw_cuda_pool_properties*)                                     \
  X(cuMemPoolSetAttribute, void*, int, void*)                                                    \
  X(cuMemAllocFromPoolAsync, tw_cuda_address*, size_t, void*, void*)                             \
  X(cuMemFreeAsync, tw_cuda_address, void*)                                                      \
  X(cuMemAlloc_v2, tw_cuda_address*, size_t)                                                     \
  X(cuMemFree_v2, tw_cuda_address)                                                               \
  X(cuMemcpyHtoDAsync_v2, tw_cuda_address, const void*, size_t, void*)                           \
  X(cuMemcpyDtoHAsync_v2, void*, tw_cuda_address, size_t, void*)                                 \
  X(cuMemcpyDtoDAsync_v2, tw_cuda_address, tw_cuda_address, size_t, void*)                       \
  X(cuMemsetD32Async, tw_cuda_address, unsigned, size_t, void*)                                  \
  X(cuModuleLoadData, void**, const void*)                                                       \
  X(cuModuleUnload, void*)                                                                       \
  X(cuModuleGetFunction, void**, void*, const char*)                                             \
  X(cuFuncSetAttribute, void*, int, int)                                                         \
  X(cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    void*, void**, void**)

/* Drivers before CUDA 12 lack some of these, and then replay nothing. */
#define TW_CUDA_GRAPH_FUNCTIONS(X)                                                     \
  X(cuGraphCreate, void**, unsigned)                                                   \
  X(cuGraphAddKernelNode_v2, void**, void*, void* const*, size_t, const tw_cuda_node*) \
  X(cuGraphInstantiateWithFlags, void**, void*, unsigned long long)                    \
  X(cuGraphExecKernelNodeSetParams_v2, void*, void*, const tw_cuda_node*)              \
  X(cuGraphLaunch, void*, void*)                                                       \
  X(cuGraphExecDestroy, void*)                                                         \
  X(cuGraphDestroy, void*)

#define TW_CUDA_CONSTANTS(X)                                      \
  X(CUDA_SUCCESS, 0)                                              \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                  \
  X(CUDA_ERROR_NO_DEVICE, 100)                                    \
  X(CUDA_ERROR_NOT_READY, 600)                                    \
  X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                      \
  X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                 \
  X(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 2)                       \
  X(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 3)                       \
  X(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 4)                       \
  X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5)                        \
  X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 6)                        \
  X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 7)                        \
  X(CU_DEVICE_ATTRIBUTE_WARP_SIZE, 10)                            \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                 \
  X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)       \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)             \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)             \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 81) \
  X(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 82)     \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)    \
  X(CU_EVENT_DEFAULT, 0)                                          \
  X(CU_EVENT_DISABLE_TIMING, 2)                                   \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)           \
  X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                             \
  X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                               \
  X(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 4)                         \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                            \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                             \
  X(CU_STREAM_NON_BLOCKING, 1)

#define TW_CONSTANT(name, value) TW_##name = (value),
enum { TW_CUDA_CONSTANTS(TW_CONSTANT) };
#undef TW_CONSTANT
