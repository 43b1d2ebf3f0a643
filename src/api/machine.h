// What a user's `target` and `threads` stand for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "target/target.h"
#include "tilewright/tensor.h"

namespace tw {

constexpr int kMaxThreads = 1024;

struct Machine {
  Target target;
  bool interpreted = false;  ///< The checking interpreter runs the code that `target` would get.
  Device device;             ///< Where a call runs, unless its tensors are on another CUDA device.
  /// Why this computer cannot run the code, if it cannot. Compiling and listing still work.
  std::string obstacle;

  /// Whether code is made only when it is first needed, so that stages can be listed without the
  /// tools for it.
  bool defers_code() const { return !obstacle.empty() || device.kind == Device::Kind::cuda; }
  /// Throws the obstacle as an `Error`.
  void require_present() const;
  /// Throws an `Error` if it is the interpreter, which cannot be `done`: "tuned".
  void require_native(std::string_view done) const;
};

/// Throws an `Error` for a name that is unknown, or an absurd number of threads.
Machine find_machine(const std::string& name, int threads);

/// The names of the targets whose devices this computer has: "cpu", "cuda", "opencl:0".
std::vector<std::string> present_targets();
/// The machine whose target has that `identity`, if it is here or can be described from here.
std::optional<Machine> machine_with_identity(const std::string& wanted, int threads);

/// Whether its code can be compiled for the strides of the arguments.
inline bool runs_strided(const Machine& machine) {
  return !machine.interpreted && !machine.target.gpu;
}

}  // namespace tw
