// What the manual says of checked indices, as code that shares only the parser with the compiler.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "differential/program.h"

namespace tw::differential {

/// Row-major elements, by the name of their tensor.
using Values = std::map<std::string, std::vector<double>>;

struct Outcome {
  enum class Kind : uint8_t {
    succeeds,
    fails,    ///< A result depends on an index that is out of range.
    inexact,  ///< A number grew too large for its type to be sure to hold it.
  };
  Kind kind = Kind::succeeds;
  Values results;
};

/// Evaluates the results from the kernel's text, and an element of an intermediate only when one of
/// them asks for it. It knows as much of the language as `draw_update` uses.
Outcome evaluate_on_demand(const Program& program, const Values& inputs);

}  // namespace tw::differential
