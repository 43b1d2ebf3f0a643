// The rules for stages whose steps must follow one another: scans and sorts.
#pragma once

#include <string>
#include <vector>

#include "rules/stage.h"

namespace tw {

/// The stages of one scan, which are still in their plain loops.
struct ScanNest {
  std::vector<std::string> stages;  ///< The scan's own is last.
  size_t axis;                      ///< Of that one.
  size_t outer_loops;               ///< Around the loop of that axis.
};

std::vector<ScanNest> scan_nests(const Func& func);

/// Threads and lanes take the free axes. Reductions inside a step go to the reduction rule.
void schedule_scan(Script& script, const Knowledge& knowledge, const ScanNest& nest);

/// Threads take the rows.
void schedule_sort(Script& script, const Stage& stage);

}  // namespace tw
