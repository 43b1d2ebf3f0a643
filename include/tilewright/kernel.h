// A compiled kernel.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/error.h"
#include "tilewright/program.h"
#include "tilewright/state.h"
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

struct RunOptions {
  void* stream = nullptr;
  State* state = nullptr;
  /// Calls with one seed draw the same random numbers. Without one, each draws afresh.
  std::optional<std::uint64_t> seed = {};
};

/// Someone else's tensor whose elements need not be dense, such as a transpose or a slice.
struct StridedView {
  TensorView view;  ///< Its data is the element whose subscripts are all 0.
  /// For each axis, in elements; or empty if it is dense. Only a tensor on the host may have them.
  std::span<const std::int64_t> strides;
};

/// Copies share the code. Every method is safe to call from many threads at once.
class Kernel {
 public:
  const std::string& name() const;
  /// What a call takes, in order. Constants are not among them.
  std::span<const TensorInfo> inputs() const;
  std::span<const TensorInfo> outputs() const;

  /// The kernel that a call on `inputs` runs, whose tensors have their types and ranks. Unless this
  /// one is generic, it is this one.
  Kernel instance(std::span<const TensorView> inputs) const;

  /// The shape of each output of a call on `inputs`, whose data is not looked at unless it decides
  /// a shape in a model. If a shape is computed from data, this runs the model.
  std::vector<std::vector<int64_t>> output_shapes(std::span<const TensorView> inputs) const;

  /// The memory that a call on `inputs` needs beside its arguments and the constants, on all its
  /// threads. Nothing is run, but it takes about as long as a compile. Sizes from data count as 0.
  int64_t scratch_bytes(std::span<const TensorView> inputs) const;

  /// Computes `outputs` and updates the inouts, none of which may overlap another tensor. A new
  /// value of a size that was left open is compiled first; otherwise a call on the CPU allocates
  /// nothing.
  ///
  /// Throws an `Error` if a tensor does not fit the kernel, or if an index read from a tensor is
  /// out of range. The latter leaves the outputs unspecified.
  ///
  /// A kernel for a GPU copies tensors that are on the host, and uses those on its device in place.
  /// Under CUDA its work goes to `stream`, a `CUstream` or `cudaStream_t`. It may not have run yet
  /// when this returns, unless an output is on the host or an index has to be checked.
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
           void* stream = nullptr) const;
  /// The same for outputs whose shapes may depend on data. `allocate` is called once for each, in
  /// any order, and what it throws is passed on.
  void run(std::span<const TensorView> inputs, const OutputAllocator& allocate,
           const RunOptions& options) const;

  /// The same for tensors with strides, whose elements may lie between one another's. A kernel on a
  /// processor is compiled for their layout, and uses them in place; the rest work on copies.
  void run_strided(std::span<const StridedView> inputs, std::span<const StridedView> outputs,
                   const RunOptions& options = {}) const;

  /// For a model that was compiled with `state`, each of whose calls takes one. Any number of them
  /// share its weights, and threads may run different ones at once.
  State new_state() const;
  std::vector<std::vector<int64_t>> output_shapes(std::span<const TensorView> inputs,
                                                  const State& state) const;
  int64_t scratch_bytes(std::span<const TensorView> inputs, const State& state) const;
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
           State& state) const;

  /// The kernel as text at a stage: "graph", "fused", "ir", "schedule", "scheduled", "lowered",
  /// "price", "llvm", "asm", "opencl" or "cuda". Where calls give the sizes, it is the text for the
  /// latest call. For a model it is the text of each distinct kernel.
  std::string source(std::string_view stage) const;

  /// Writes a library that needs only the C library: shared if `path` ends in ".so", static for
  /// ".a", and an object for ".o". Its C header goes beside it, "name.h" for "libname.so", and that
  /// path is returned. Every size must be fixed or have a range. If it throws an `Error`, it has
  /// changed neither file.
  std::filesystem::path export_to(const std::filesystem::path& path) const;

  /// Nothing unless this kernel was tuned as it was compiled.
  const std::optional<Tuning>& tuning() const;

 private:
  friend struct Internals;
  explicit Kernel(std::shared_ptr<const KernelImpl> impl) : impl_(std::move(impl)) {}
  /// Throws an `Error` for that of another kernel.
  tilewright_state* handle_of(const State& state) const;

  std::shared_ptr<const KernelImpl> impl_;
};

struct LoadOptions {
  int threads = 0;  ///< 0 for as many as it was compiled for, if the process may use that many.
  int device = 0;   ///< Which GPU, for a library that runs on one.
};

/// Opens a shared library that `export_to` wrote. Its kernel has no source, and is not exported
/// again. Throws an `Error`.
Kernel load(const std::filesystem::path& path, const LoadOptions& options = {});

}  // namespace tw
