// The runtime declares what it calls of each driver. Those declarations agree with the real
// headers.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <cuda.h>
#include <gtest/gtest.h>
#include <nvrtc.h>

#include <string>
#include <type_traits>

#include "codegen/nvrtc_api.h"
#include "runtime/core/gpu/cuda_api.h"
#include "runtime/core/gpu/opencl_api.h"

namespace {

template <class T>
concept Complete = requires { sizeof(T); };

/// Spells a type as far as a caller must agree on it. A handle is a `void*`, and an enumeration is
/// an integer of its size.
template <class T>
struct Spelling {
  static std::string text() {
    using Plain = std::remove_cv_t<T>;
    const std::string qualifier = std::is_const_v<T> ? "const " : "";
    if constexpr (std::is_pointer_v<Plain>) {
      return Spelling<std::remove_pointer_t<Plain>>::text() + "* " + qualifier;
    } else if constexpr (!Complete<Plain>) {
      return qualifier + "void";
    } else {
      const char* kind = std::is_class_v<Plain>            ? "struct"
                         : std::is_floating_point_v<Plain> ? "float"
                                                           : "int";
      return qualifier + kind + std::to_string(8 * sizeof(Plain));
    }
  }
};

template <class Result, class... Parameters>
struct Spelling<Result(Parameters...)> {
  static std::string text() {
    return Spelling<Result>::text() + "(" +
           (std::string() + ... + (Spelling<Parameters>::text() + ", ")) + ")";
  }
};

#define EXPECT_SAME_TYPE(name, ...) \
  EXPECT_EQ(Spelling<__VA_ARGS__>::text(), Spelling<decltype(name)>::text()) << #name;
#define EXPECT_SAME_FUNCTION(name, Result, ...) EXPECT_SAME_TYPE(name, Result(__VA_ARGS__))
#define EXPECT_SAME_VALUE(name, value) EXPECT_EQ(static_cast<long>(name), value) << #name;
#define EXPANDED(name) SPELLED(name)
#define SPELLED(name) #name

TEST(Declarations, ASpellingTellsApartWhatACallerMustNotConfuse) {
  EXPECT_NE(Spelling<int(int*)>::text(), Spelling<int(size_t*)>::text());
  EXPECT_NE(Spelling<int(void*)>::text(), Spelling<int(void**)>::text());
  EXPECT_NE(Spelling<int(float*)>::text(), Spelling<int(int*)>::text());
  EXPECT_NE(Spelling<int(int)>::text(), Spelling<int(int, int)>::text());
}

TEST(Declarations, OfCuda){
#define EXPECT_SAME_CALL(name, ...) EXPECT_SAME_TYPE(name, int(__VA_ARGS__))
    TW_CUDA_FUNCTIONS(EXPECT_SAME_CALL) TW_CUDA_GRAPH_FUNCTIONS(EXPECT_SAME_CALL)
        TW_CUDA_CONSTANTS(EXPECT_SAME_VALUE)}

TEST(Declarations, NameTheCurrentVersionOfEachFunctionOfCuda) {
  std::string superseded;
#define NOTE_IF_RENAMED(name, ...) superseded += std::string(#name) == EXPANDED(name) ? "" : #name;
  TW_CUDA_FUNCTIONS(NOTE_IF_RENAMED)
  TW_CUDA_GRAPH_FUNCTIONS(NOTE_IF_RENAMED)
  // Its second version has the same signature, and drivers before CUDA 12.8 lack it.
  EXPECT_EQ(superseded, "cuEventElapsedTime");
}

TEST(Declarations, OfStructs) {
  EXPECT_EQ(offsetof(tw_cuda_node, block), offsetof(CUDA_KERNEL_NODE_PARAMS, blockDimX));
  EXPECT_EQ(offsetof(tw_cuda_node, shared_bytes),
            offsetof(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes));
  EXPECT_EQ(offsetof(tw_cuda_node, arguments), offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams));
  using Pool = tw_cuda_pool_properties;
  EXPECT_EQ(offsetof(Pool, allocation_type), offsetof(CUmemPoolProps, allocType));
  EXPECT_EQ(offsetof(Pool, handle_types), offsetof(CUmemPoolProps, handleTypes));
  EXPECT_EQ(offsetof(Pool, location_type), offsetof(CUmemPoolProps, location.type));
  EXPECT_EQ(offsetof(Pool, location_id), offsetof(CUmemPoolProps, location.id));
  EXPECT_EQ(sizeof(tw_opencl_region), sizeof(cl_buffer_region));
  EXPECT_EQ(offsetof(tw_opencl_region, size), offsetof(cl_buffer_region, size));
}

TEST(Declarations, OfNvrtc) {
  TW_NVRTC_FUNCTIONS(EXPECT_SAME_FUNCTION)
  EXPECT_EQ(NVRTC_SUCCESS, 0);
}

TEST(Declarations, OfOpenCl) {
  TW_OPENCL_FUNCTIONS(EXPECT_SAME_FUNCTION)
  TW_OPENCL_CONSTANTS(EXPECT_SAME_VALUE)
}

}  // namespace
