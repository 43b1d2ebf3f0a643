/* What every library that Tilewright exports has in common. */
#ifndef TILEWRIGHT_API_1_
#define TILEWRIGHT_API_1_

#include <stdint.h>

/* Tensors are DLPack's. Where its header is not on the include path, include your copy first or
 * leave it to the declarations below. */
#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3, kDLOpenCL = 4 } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;

typedef struct {
  DLDeviceType device_type;
  int32_t device_id;
} DLDevice;

typedef struct {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} DLDataType;

typedef struct {
  void* data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t* shape;
  int64_t* strides; /* In elements. Null for a dense, row-major tensor. */
  uint64_t byte_offset;
} DLTensor;
#endif

/* It changes whenever a program that was built for the one before could break. */
#define TILEWRIGHT_API_VERSION 1

typedef enum {
  TILEWRIGHT_OK = 0,
  TILEWRIGHT_OUT_OF_MEMORY = -1,
  TILEWRIGHT_DEVICE_FAILED = -2,  /* The GPU or its driver is missing, or has failed. */
  TILEWRIGHT_BAD_ARGUMENT = -3,   /* Nothing has been written. */
  TILEWRIGHT_CHECK_FAILED = -4,   /* An index that was read from a tensor is out of range. */
  TILEWRIGHT_UNSUPPORTED_CPU = -5 /* This processor lacks instructions that the code uses. */
} tilewright_status;

/* A kernel or model that is ready to run. */
typedef struct tilewright_kernel tilewright_kernel;

typedef struct {
  const char* name;
  DLDataType dtype;
  int32_t ndim;
  const int64_t* shape; /* An extent is -1 where it depends on a call's sizes or data. */
  int32_t is_inout;     /* An input that a call changes in place. */
} tilewright_tensor_info;

/* A size may be from `lo` to `hi`, both included. A call's inputs or state give its value. */
typedef struct {
  const char* name;
  int64_t lo;
  int64_t hi;
} tilewright_size_info;

typedef struct {
  const char* name;
  DLDeviceType device_type; /* Where it runs. */
  int32_t input_count;
  int32_t output_count;
  int32_t size_count;
  const tilewright_tensor_info* inputs;
  const tilewright_tensor_info* outputs;
  const tilewright_size_info* sizes;
} tilewright_signature;

#ifdef __cplusplus
}
#endif

#endif
