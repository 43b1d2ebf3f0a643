// Runs the converters of a program's steps.
#pragma once

#include <map>

#include "onnx/program.h"

namespace tw::onnx {

/// Returns the program's outputs. `given` has every input that has no initializer.
std::vector<graph::Value> translate_program(const Program& program, graph::Builder& b,
                                            const std::map<Slot, graph::Value>& given);

}  // namespace tw::onnx
