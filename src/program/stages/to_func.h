// A program to plain loop nests, one for each stage.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "arith/interval.h"
#include "program/program.h"

namespace tw {

using SizeValues = std::map<std::string, int64_t>;
using SizeRanges = std::map<std::string, Interval>;

}  // namespace tw

namespace tw::program {

// The program is one kernel's, and so has no view. A function has the program's own variables for
// its open sizes, and a parameter for each input and constant.

/// The parameters, with every size open and no body.
Func signature_of(const Program& program);

/// A kernel, and all that it is compiled for.
struct Instance {
  Program program;
  SizeValues values;                ///< Of the sizes that are compiled in.
  SizeRanges ranges;                ///< Of the open ones that have a range.
  std::set<std::string> constants;  ///< The inputs that are the same in every call.
  SizeValues typical;               ///< As `Size::typical`.
  /// For one variant of a range: the sizes that any variant leaves open. All share what is computed
  /// ahead, so that cannot depend on one of these.
  std::vector<Size> whole_range;
  std::vector<StridedParam> strided;
};

/// Throws an `Error` that points into the text if a subscript is sure to be out of range.
Func to_func(const Instance& instance);

}  // namespace tw::program
