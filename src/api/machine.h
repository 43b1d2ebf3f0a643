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
  bool is_named = false;           ///< Its target is a built-in description, and no real machine's.
  int most_threads = kMaxThreads;  ///< As in `Plan`.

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

/// The same for names with commas between them, in the order in which an export prefers them.
/// Throws an `Error` if there are several, and they are not processors of one architecture.
std::vector<Machine> find_machines(const std::string& names, int threads);

/// The named target with the figures that `wanted` states, if that is an `identity` of its kind.
std::optional<Target> with_identity(Target named, const std::string& wanted, int threads);

/// The names of the targets whose devices this computer has: "cpu", "cuda", "opencl:0".
std::vector<std::string> present_targets();
/// The machine whose target has that `identity`, if it is here or can be described from here.
std::optional<Machine> machine_with_identity(const std::string& wanted, int threads);

/// Whether its code can be compiled for the strides of the arguments.
inline bool runs_strided(const Machine& machine) {
  return !machine.interpreted && !machine.target.gpu;
}

}  // namespace tw
