// Lets CUDA C++ compile for the host. Threads, barriers, shuffles and PTX's instructions are the
// mock driver's, which has turned each `asm` statement into a call of `mock::ptx`.
#pragma once

#include "machine.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx mock::thread_index
#define blockIdx mock::block_index
#define blockDim mock::block_shape
#define gridDim mock::grid_shape

#define MOCK_UNARY(name) \
  double name(double);   \
  float name##f(float);
#define MOCK_BINARY(name)      \
  double name(double, double); \
  float name##f(float, float);
// clang-format off
extern "C" {
MOCK_UNARY(fabs) MOCK_UNARY(sqrt) MOCK_UNARY(exp) MOCK_UNARY(exp2) MOCK_UNARY(log) MOCK_UNARY(sin)
MOCK_UNARY(cos) MOCK_UNARY(tanh) MOCK_UNARY(erf) MOCK_UNARY(erfc) MOCK_UNARY(floor) MOCK_UNARY(ceil)
MOCK_UNARY(rint) MOCK_UNARY(trunc) MOCK_UNARY(expm1) MOCK_UNARY(log1p) MOCK_BINARY(atan2)
MOCK_BINARY(pow) MOCK_BINARY(fmod) MOCK_BINARY(copysign) MOCK_BINARY(fmin) MOCK_BINARY(fmax)
double fma(double, double, double);
float fmaf(float, float, float);
}
// clang-format on

inline double rsqrt(double a) { return 1 / sqrt(a); }
inline float rsqrtf(float a) { return static_cast<float>(rsqrt(a)); }

inline unsigned __float_as_uint(float a) { return __builtin_bit_cast(unsigned, a); }
inline float __uint_as_float(unsigned a) { return __builtin_bit_cast(float, a); }
inline double __longlong_as_double(long long a) { return __builtin_bit_cast(double, a); }
inline long long __double_as_longlong(double a) { return __builtin_bit_cast(long long, a); }

inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }

inline int atomicMax(int* address, int value) {
  const int old = *address;
  if (value > old) *address = value;
  return old;
}

inline void __syncthreads() { mock::wait_for_block(); }
inline unsigned long __cvta_generic_to_shared(const void* a) { return mock::shared_address(a); }

template <class T>
T __shfl_xor_sync(unsigned members, T value, int lane_mask) {
  mock::exchange_in_warp(members, {&value, sizeof value}, lane_mask);
  return value;
}

namespace mock {

template <class... Types>
void ptx(const char* instruction, const Types&... values) {
  const Operand operands[] = {{const_cast<Types*>(&values), sizeof values}..., {}};
  execute(instruction, operands);
}

template <auto Function>
struct Caller;

template <class... Parameters, void (*Function)(Parameters...)>
struct Caller<Function> {
  template <int... Positions>
  static void call(void* const* arguments) {
    Function(*static_cast<Parameters*>(arguments[Positions])...);
  }
  static void run(void* const* arguments) {
    call<__integer_pack(int(sizeof...(Parameters)))...>(arguments);
  }
  static constexpr int kBytes[] = {sizeof(Parameters)..., 0};
  static constexpr Entry entry(int most_threads) {
    return {run, sizeof...(Parameters), kBytes, most_threads};
  }
};

}  // namespace mock
