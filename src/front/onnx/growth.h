// Which of the values that a loop carries only grow.
#pragma once

#include "front/onnx/graph.h"

namespace tw::onnx {

/// The inputs of a `Loop`, and of its body, that come before what it carries.
constexpr size_t kLoopInputs = 2;

/// Whether a loop's body does nothing with a value that it carries but add to its end, perhaps in
/// branches and loops of its own.
bool only_grows(const Body& body, size_t position);

}  // namespace tw::onnx
