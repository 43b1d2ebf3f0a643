/* The part of OpenCL 1.2 that is used, so that no SDK is needed to build. A test compares all of it
 * with Khronos's headers. Handles are `void*`. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `cl_buffer_region`. */
typedef struct {
  size_t origin;
  size_t size;
} tw_opencl_region;

#ifdef __cplusplus
}
#endif

/* The last arguments of a command: the events that it waits for, and its own. */
#define TW_EVENTS uint32_t, void* const*, void**
/* The last arguments of a query: the room for the answer, the answer, and its size. */
#define TW_ANSWER size_t, void*, size_t*

#define TW_OPENCL_FUNCTIONS(X)                                                                     \
  X(clGetPlatformIDs, int32_t, uint32_t, void**, uint32_t*)                                        \
  X(clGetDeviceIDs, int32_t, void*, uint64_t, uint32_t, void**, uint32_t*)                         \
  X(clGetDeviceInfo, int32_t, void*, uint32_t, TW_ANSWER)                                          \
  X(clCreateContext, void*, const intptr_t*, uint32_t, void* const*,                               \
    void (*)(const char*, const void*, size_t, void*), void*, int32_t*)                            \
  X(clReleaseContext, int32_t, void*)                                                              \
  X(clCreateCommandQueue, void*, void*, void*, uint64_t, int32_t*)                                 \
  X(clFlush, int32_t, void*)                                                                       \
  X(clFinish, int32_t, void*)                                                                      \
  X(clEnqueueMarkerWithWaitList, int32_t, void*, TW_EVENTS)                                        \
  X(clGetEventProfilingInfo, int32_t, void*, uint32_t, TW_ANSWER)                                  \
  X(clReleaseEvent, int32_t, void*)                                                                \
  X(clCreateBuffer, void*, void*, uint64_t, size_t, void*, int32_t*)                               \
  X(clCreateSubBuffer, void*, void*, uint64_t, uint32_t, const void*, int32_t*)                    \
  X(clReleaseMemObject, int32_t, void*)                                                            \
  X(clEnqueueWriteBuffer, int32_t, void*, void*, uint32_t, size_t, size_t, const void*, TW_EVENTS) \
  X(clEnqueueReadBuffer, int32_t, void*, void*, uint32_t, size_t, size_t, void*, TW_EVENTS)        \
  X(clEnqueueCopyBuffer, int32_t, void*, void*, void*, size_t, size_t, size_t, TW_EVENTS)          \
  X(clEnqueueFillBuffer, int32_t, void*, void*, const void*, size_t, size_t, size_t, TW_EVENTS)    \
  X(clCreateProgramWithSource, void*, void*, uint32_t, const char**, const size_t*, int32_t*)      \
  X(clBuildProgram, int32_t, void*, uint32_t, void* const*, const char*, void (*)(void*, void*),   \
    void*)                                                                                         \
  X(clGetProgramBuildInfo, int32_t, void*, void*, uint32_t, TW_ANSWER)                             \
  X(clReleaseProgram, int32_t, void*)                                                              \
  X(clCreateKernel, void*, void*, const char*, int32_t*)                                           \
  X(clGetKernelWorkGroupInfo, int32_t, void*, void*, uint32_t, TW_ANSWER)                          \
  X(clReleaseKernel, int32_t, void*)                                                               \
  X(clSetKernelArg, int32_t, void*, uint32_t, size_t, const void*)                                 \
  X(clEnqueueNDRangeKernel, int32_t, void*, void*, uint32_t, const size_t*, const size_t*,         \
    const size_t*, TW_EVENTS)

/* Those that a device, and not a fault of ours, may cause. */
#define TW_OPENCL_ERRORS(X)               \
  X(CL_DEVICE_NOT_AVAILABLE, -2)          \
  X(CL_COMPILER_NOT_AVAILABLE, -3)        \
  X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4) \
  X(CL_OUT_OF_RESOURCES, -5)              \
  X(CL_OUT_OF_HOST_MEMORY, -6)            \
  X(CL_BUILD_PROGRAM_FAILURE, -11)        \
  X(CL_MISALIGNED_SUB_BUFFER_OFFSET, -13) \
  X(CL_INVALID_COMMAND_QUEUE, -36)        \
  X(CL_INVALID_MEM_OBJECT, -38)           \
  X(CL_INVALID_WORK_GROUP_SIZE, -54)      \
  X(CL_INVALID_WORK_ITEM_SIZE, -55)       \
  X(CL_INVALID_BUFFER_SIZE, -61)          \
  X(CL_INVALID_GLOBAL_WORK_SIZE, -63)

#define TW_OPENCL_CONSTANTS(X)                 \
  TW_OPENCL_ERRORS(X)                          \
  X(CL_SUCCESS, 0)                             \
  X(CL_FALSE, 0)                               \
  X(CL_DEVICE_TYPE_CPU, 2)                     \
  X(CL_DEVICE_TYPE_GPU, 4)                     \
  X(CL_DEVICE_TYPE_ACCELERATOR, 8)             \
  X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)       \
  X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)     \
  X(CL_DEVICE_MAX_WORK_ITEM_SIZES, 0x1005)     \
  X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)        \
  X(CL_KERNEL_WORK_GROUP_SIZE, 0x11B0)         \
  X(CL_KERNEL_LOCAL_MEM_SIZE, 0x11B2)          \
  X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)          \
  X(CL_DEVICE_NAME, 0x102B)                    \
  X(CL_DEVICE_DOUBLE_FP_CONFIG, 0x1032)        \
  X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 0x80) \
  X(CL_QUEUE_PROFILING_ENABLE, 2)              \
  X(CL_MEM_READ_WRITE, 1)                      \
  X(CL_BUFFER_CREATE_TYPE_REGION, 0x1220)      \
  X(CL_PROGRAM_BUILD_LOG, 0x1183)              \
  X(CL_PROFILING_COMMAND_END, 0x1283)

#define TW_CONSTANT(name, value) TW_##name = (value),
enum { TW_OPENCL_CONSTANTS(TW_CONSTANT) };
#undef TW_CONSTANT
