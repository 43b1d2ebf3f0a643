// What CUDA text, compiled for the host under "device.h", and the mock driver know of each other.
// It includes nothing, so that a kernel compiles quickly.
#pragma once

#pragma GCC visibility push(default)

namespace mock {

struct Index {
  unsigned x, y, z;
};

// Those of the thread that is running. Only one ever is.
extern Index thread_index;
extern Index block_index;
extern Index block_shape;
extern Index grid_shape;
extern unsigned char* shared_memory;

/// A variable that an instruction reads or writes.
struct Operand {
  void* address;
  int bytes;
};

/// Runs one instruction of PTX, in which `%n` is `operands[n]`.
void execute(const char* instruction, const Operand* operands);
void wait_for_block();
/// Replaces `value` by that of the lane whose number is this one's xor `lane_mask`.
void exchange_in_warp(unsigned members, Operand value, int lane_mask);
unsigned shared_address(const void* pointer);

/// Each `__global__` function `f` is exported as the entry `mock_f`.
struct Entry {
  void (*run)(void* const* arguments);
  int parameters;
  const int* parameter_bytes;
  int most_threads;  ///< From its launch bounds.
};

}  // namespace mock

#pragma GCC visibility pop
