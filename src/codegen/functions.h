// Transcendental functions. In `f32` they are inlined, and are the same code for any number of
// lanes, so that a vector loop and its scalar edge agree. docs/numbers.md has their accuracy.
#pragma once

#include <string_view>

#include "codegen/builder.h"

namespace tw::cpu {

Value emit_transcendental(UnaryOp op, Value x);

/// Calls the C library on each lane. `name` is that of the function on doubles.
Value call_math_library(std::string_view name, std::initializer_list<Value> arguments);

}  // namespace tw::cpu
