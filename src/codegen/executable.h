// One module's object code, loaded into this process to be tried. A finished kernel runs as a plan.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codegen/linker.h"
#include "codegen/object.h"
#include "runtime/tensor.h"

namespace tw {

/// It serves one call at a time. Its code and memory are freed with it.
class Executable {
 public:
  /// Links the code and runs `prepare`. `tensors` has an entry for each of the kernel's own
  /// parameters, of which only the constants are looked at.
  Executable(const ObjectCode& code, int threads, std::span<void* const> tensors);

  /// `tensors` is the address of each of the kernel's own parameters, constants included. After the
  /// first call it allocates nothing. Throws an `Error` if a check fails or memory runs out.
  void run(std::span<void* const> tensors, std::span<const int64_t> sizes = {}) const;

 private:
  void enter(tw_entry entry, std::span<void* const> tensors, std::span<const int64_t> sizes) const;

  LinkedObject object_;
  tw_entry run_;
  std::vector<std::string> checks_;
  std::vector<Tensor> packed_;
  mutable std::vector<void*> arguments_;  ///< The kernel's own parameters, then the packed ones.
  std::unique_ptr<tw_context, void (*)(tw_context*)> context_;
};

}  // namespace tw
