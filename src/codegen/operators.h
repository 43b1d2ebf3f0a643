// What the IR's operators mean, for every type, with no undefined case left.
#pragma once

#include <optional>
#include <string_view>

#include "codegen/builder.h"

namespace tw::cpu {

SsaValue emit_unary(UnaryOp op, SsaValue a);
SsaValue emit_binary(BinaryOp op, SsaValue a, SsaValue b);
/// A float to a constant power, if that can be had without the C library.
std::optional<SsaValue> emit_constant_power(SsaValue base, double exponent);
SsaValue emit_reduce_lanes(Reducer reducer, SsaValue vector);

/// What a `Cast` node means. It never calls a library.
SsaValue emit_cast(DType type, SsaValue a);

// Transcendental functions. In `f32` they are inlined, and are the same code for any number of
// lanes, so that a vector loop and its scalar edge agree. docs/numbers.md has their accuracy.

SsaValue emit_transcendental(UnaryOp op, SsaValue x);

/// Calls the C library on each lane. `name` is that of the function on doubles.
SsaValue call_math_library(std::string_view name, std::initializer_list<SsaValue> arguments);

}  // namespace tw::cpu
