// A scan in its plain loops, as the rules of all targets see it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rules/script.h"

namespace tw {

/// A stage that runs in the loops of a scan, or could.
struct ScanStage {
  std::string name;
  /// For each axis of the scan, its own that goes with it.
  std::vector<std::optional<size_t>> axes;
};

struct ScanNest {
  struct Axis {
    int64_t extent;  ///< The typical one.
    bool is_free;    ///< No read of the scan moves along it.
    bool is_unit;
  };

  /// First those of the loops around all the stages, down to the steps. Then the other free ones.
  std::vector<Axis> axes;
  size_t shared = 0;  ///< How many have such loops.
  std::vector<ScanStage> stages;
  bool has_inner_steps = false;  ///< Some of its stages take steps of their own within each.

  /// Of the axes with shared loops.
  std::vector<size_t> steps() const;
  std::vector<size_t> outer_free() const;
  /// The other free axes.
  std::vector<size_t> inner_free() const;
  double points(const std::vector<size_t>& of) const;
};

std::vector<ScanNest> scan_nests(const Func& func);

/// The loop of each axis that has a shared one. It gives one to each of `inner` too, in that order.
std::vector<LoopRef> share_loops(Script& script, const ScanNest& nest,
                                 const std::vector<size_t>& inner);

}  // namespace tw
