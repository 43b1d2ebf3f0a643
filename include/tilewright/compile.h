// From a program to a kernel, tuned if there is time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/kernel.h"
#include "tilewright/slice.h"

namespace tw {

class Cluster;

/// The values from `lo` to `hi`, both included.
struct SizeRange {
  int64_t lo = 0;
  int64_t hi = 0;

  bool operator==(const SizeRange&) const = default;
};

struct CompileOptions {
  /// Sizes to compile in. One that is left open is read from each call.
  std::map<std::string, int64_t> sizes;
  /// Inputs that are fixed now. They are copied, and leave the call's arguments.
  std::map<std::string, TensorView> constants;
  /// "cpu[:NAME]", "opencl[:N]", "cuda[:sm_90]", or "interp" for the checking interpreter. Empty
  /// for a schedule's own, else "cpu". Of several processors, as "cpu:x86-64-v3,cpu:x86-64-v4",
  /// calls and tuning take the best that this machine can run, and an export holds them all.
  std::string target;
  int threads = 0;  ///< 0 for a schedule's own number, else all that the process may use.

  double tune = 0;            ///< A wall-clock budget for the search, in seconds.
  std::optional<int> trials;  ///< A cap on measured candidates. It starts a search too.
  /// Samples to tune on, where values matter. Their shapes give sizes.
  std::map<std::string, TensorView> inputs;
  std::optional<uint64_t> seed;  ///< Makes the search's proposals repeatable.
  bool strict = false;           ///< Forbids rewrites of the arithmetic beyond reassociation.
  /// The tuning database. If empty, `$TILEWRIGHT_DB`, else a file in the XDG data folder.
  std::filesystem::path db;

  /// Draws a line of progress while tuning, if standard error is a terminal.
  bool show_progress = false;
  /// Polled while tuning. Once it says so, the search ends with the best schedule so far.
  std::function<bool()> interrupted;
  /// Told of faults that do not stop the work, also by later calls of the kernel. If it is empty,
  /// they go to standard error.
  std::function<void(const std::string&)> warn;

  /// Sizes that each call gives, within a range. One piece of code serves it, so no call compiles.
  std::map<std::string, SizeRange> ranges;

  /// Where candidates are built and measured, if not here. Only the Python package makes one.
  std::shared_ptr<Cluster> cluster;

  /// Allows rewrites that are right only within a tolerance, such as Winograd's larger tiles.
  bool approximate = false;

  /// If it is not empty, a model computes only these outputs, and of each only the part that the
  /// slices of its first axes name.
  std::map<std::string, std::vector<Slice>> outputs;
  /// From an input of a model to the output that feeds it in the next call. Both leave the call's
  /// arguments, for a `State`. An axis that grows has the top of its size's range as its capacity.
  std::map<std::string, std::string> state;
  bool finds_state = false;  ///< Also pairs the names that exporters give to such tensors.

  /// Of a generic kernel. What these, the constants and the samples leave open, each call decides.
  std::map<std::string, DType> types;
  std::optional<int> leading_axes;
};

/// With a budget or a number of trials, searches for a schedule and stores the best. Otherwise
/// takes the stored schedule or, if there is none, the default one. Throws an `Error`.
///
/// A model that is moved in gives up its weights as they are packed, which halves the peak memory.
Kernel compile(Program program, const CompileOptions& options = {});

}  // namespace tw
