// What the IR's operators mean, for every type, with no undefined case left.
#pragma once

#include <optional>

#include "codegen/builder.h"

namespace tw::cpu {

Value emit_unary(UnaryOp op, Value a);
Value emit_binary(BinaryOp op, Value a, Value b);
/// A float to a constant power, if that can be had without the C library.
std::optional<Value> emit_constant_power(Value base, double exponent);
Value emit_reduce_lanes(Reducer reducer, Value vector);

}  // namespace tw::cpu
