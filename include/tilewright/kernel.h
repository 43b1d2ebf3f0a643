// A compiled kernel.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/error.h"
#include "tilewright/program.h"
#include "tilewright/tensor.h"

namespace tw {

/// What a search found.
struct Tuning {
  int trials = 0;      ///< The candidates that were measured.
  double seconds = 0;  ///< How long it took.
  /// The time of one call under the default schedule and under the best, in microseconds. Both
  /// are 0 if the search was interrupted before it had measured anything.
  double default_us = 0;
  double best_us = 0;
  std::map<std::string, int> rejected;  ///< From a reason to its number of candidates.
  std::vector<std::string> intrinsics;  ///< The tensor instructions that the best schedule uses.
};

/// Copies share the code. Every method is safe to call from many threads at once.
class Kernel {
 public:
  const std::string& name() const;
  /// What a call takes, in order. Constants are not among them.
  std::span<const TensorInfo> inputs() const;
  std::span<const TensorInfo> outputs() const;

  /// The shape of each output of a call on `inputs`, whose data is not looked at.
  std::vector<std::vector<int64_t>> output_shapes(std::span<const TensorView> inputs) const;

  /// Computes `outputs`, which may overlap neither an input nor one another. A new value of a size
  /// that was left open is compiled first; otherwise a call on the CPU allocates nothing.
  ///
  /// Throws an `Error` if a tensor does not fit the kernel, or if an index read from a tensor is
  /// out of range. The latter leaves the outputs unspecified.
  ///
  /// A kernel for a GPU copies tensors that are on the host, and uses those on its device in place.
  /// Under CUDA its work goes to `stream`, a `CUstream` or `cudaStream_t`. It may not have run yet
  /// when this returns, unless an output is on the host or an index has to be checked.
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
           void* stream = nullptr) const;

  /// The kernel as text at a stage: "ir", "schedule", "scheduled", "lowered", "llvm", "asm",
  /// "opencl" or "cuda". Where calls give the sizes, it is the text for the latest call.
  std::string source(std::string_view stage) const;

  /// Nothing unless this kernel was tuned as it was compiled.
  const std::optional<Tuning>& tuning() const;

 private:
  friend struct Internals;
  struct State;
  explicit Kernel(std::shared_ptr<State> state) : state_(std::move(state)) {}
  std::shared_ptr<State> state_;
};

}  // namespace tw
