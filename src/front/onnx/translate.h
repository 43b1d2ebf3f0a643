// Runs the converters of a program's steps.
#pragma once

#include <map>

#include "front/onnx/graph.h"

namespace tw::onnx {

/// Returns the program's outputs. `given` has every input that has no initializer.
std::vector<program::Value> translate_program(const Graph& program, program::Builder& b,
                                              const std::map<Slot, program::Value>& given);

}  // namespace tw::onnx
