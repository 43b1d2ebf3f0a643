// Where the work and the time of a call go.
#pragma once

#include <string>
#include <vector>

#include "api/build.h"
#include "report/work.h"

namespace tw {

/// One of a build's distinct kernels.
struct KernelShare {
  std::string label;  ///< Of the first step that runs it.
  int runs = 0;
  Work work;           ///< Of one run, at the call's sizes.
  double seconds = 0;  ///< Of all its runs in one call.
};

/// It times a model's kernels for about `seconds`. It times nothing under the interpreter, nor a
/// user's own kernel, whose share is the whole.
std::vector<KernelShare> profile(const Build& build, const PlanCall& call, double seconds);

/// Of one call.
Work total_work(const std::vector<KernelShare>& kernels);

}  // namespace tw
