// The part of NVRTC that is used, so that no toolkit is needed to build. A test compares it with
// nvrtc.h. A program is a `void*`, and a result is an `int` that is 0 for success.
#pragma once

#include <cstddef>

#define TW_NVRTC_FUNCTIONS(X)                                                           \
  X(nvrtcGetErrorString, const char*, int)                                              \
  X(nvrtcGetNumSupportedArchs, int, int*)                                               \
  X(nvrtcGetSupportedArchs, int, int*)                                                  \
  X(nvrtcCreateProgram, int, void**, const char*, const char*, int, const char* const*, \
    const char* const*)                                                                 \
  X(nvrtcDestroyProgram, int, void**)                                                   \
  X(nvrtcCompileProgram, int, void*, int, const char* const*)                           \
  X(nvrtcGetProgramLogSize, int, void*, size_t*)                                        \
  X(nvrtcGetProgramLog, int, void*, char*)                                              \
  X(nvrtcGetPTXSize, int, void*, size_t*)                                               \
  X(nvrtcGetPTX, int, void*, char*)                                                     \
  X(nvrtcGetCUBINSize, int, void*, size_t*)                                             \
  X(nvrtcGetCUBIN, int, void*, char*)
