// The unit of tuning: one kernel, for one part of its range.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plan/routine_parts.h"
#include "rules/shared_packing.h"
#include "tilewright/tensor.h"

namespace tw {

/// One point of a range, at which code for open sizes is checked or timed.
struct SizePoint {
  Func plain;                  ///< The kernel with all its sizes fixed at that point.
  std::vector<int64_t> sizes;  ///< What the code takes for its open ones.
  bool timed = false;
};

struct Task {
  Schedule plain;  ///< It has no steps yet. Its target gives the threads.
  RecordKey key;   ///< What `plain` was made from. A cluster and a reproducer need it.
  /// None if no size is open. Every candidate is checked at the first, which is timed, and the
  /// winner at all. Sample tensors of other shapes are cut or repeated to fit.
  std::vector<SizePoint> points;

  /// The best stored schedule. It is checked and raced with the others, so that the result can
  /// take its place.
  std::optional<Trace> stored;
  std::vector<Trace> warm_start;         ///< As in `SearchOptions`.
  std::optional<SharedPacking> packing;  ///< The same.
  /// Where a candidate that crashes or is wrong is saved, if anywhere.
  std::filesystem::path reproducers;
};

/// The sizes that stand alone as extents of the samples.
SizeValues sizes_shown(const std::vector<Param>& params,
                       const std::map<std::string, TensorView>& samples);

/// A task with no past. `samples` are inputs whose sizes are preferred. Throws `NotTunable` if the
/// kernel has no meaning at any of the points.
Task make_task(const Parts& parts, const Part& part,
               const std::map<std::string, TensorView>& samples);

// These find what a key stands for, and throw an `Error` if it is none that this release would make
// for the target.

KernelSpec spec_of(const RecordKey& key, const Target& target);
const Part& part_of(const Parts& parts, const RecordKey& key);
Task make_task(const RecordKey& key, const Target& target,
               const std::map<std::string, TensorView>& samples);

}  // namespace tw
