// A program to plain loop nests, one for each stage.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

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

/// The sizes in `values` are compiled in, and the inputs named in `constants` get that role.
/// Throws an `Error` that points into the text if a subscript is sure to be out of range.
Func to_func(const Program& program, const SizeValues& values, const SizeRanges& ranges,
             const std::set<std::string>& constants);

}  // namespace tw::program
