// Runs the converters of a program's nodes.
#pragma once

#include <map>

#include "front/onnx/graph.h"
#include "front/onnx/value.h"

namespace tw::onnx {

/// Returns the program's outputs. `given` has every input that has no initializer.
Values translate_program(const Graph& program, ops::Builder& b, const std::map<Slot, Value>& given);

}  // namespace tw::onnx
