// Object code, loaded into this process and ready to call.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "codegen/object.h"

namespace tw {

/// Its code and memory are freed with it.
class Executable {
 public:
  /// Links the code and runs `prepare`. `tensors` has an entry for each of the kernel's own
  /// parameters, of which only the constants are looked at.
  Executable(const ObjectCode& code, int threads, std::span<void* const> tensors);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  /// `tensors` is the address of each of the kernel's own parameters, constants included. Safe from
  /// many threads at once; after the first calls it allocates nothing. Throws an `Error` if a check
  /// fails or memory runs out.
  void run(std::span<void* const> tensors, std::span<const int64_t> sizes = {}) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tw
