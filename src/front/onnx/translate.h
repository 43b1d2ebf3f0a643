// Runs the converters of a program's nodes.
#pragma once

#include <map>

#include "front/onnx/graph.h"

namespace tw::onnx {

/// Returns the program's outputs. `given` has every input that has no initializer.
std::vector<Buffer> translate_program(const Graph& program, ops::Builder& b,
                                      const std::map<Slot, Buffer>& given);

}  // namespace tw::onnx
