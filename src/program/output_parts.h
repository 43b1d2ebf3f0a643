// Only some of a model's outputs, or parts of them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "program/program.h"
#include "tilewright/slice.h"

namespace tw::program {

/// By an output's name, a slice for each of its first axes.
using OutputParts = std::map<std::string, std::vector<Slice>>;

/// Drops the outputs that are not named. Throws an `Error` if slices do not fit their output.
Program with_output_parts(Program program, const OutputParts& parts);

}  // namespace tw::program
