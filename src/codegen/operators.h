// What the IR's operators mean, for every type, with no undefined case left.
#pragma once

#include <optional>

#include "codegen/builder.h"

namespace tw::cpu {

SsaValue emit_unary(UnaryOp op, SsaValue a);
SsaValue emit_binary(BinaryOp op, SsaValue a, SsaValue b);
/// A float to a constant power, if that can be had without a logarithm.
std::optional<SsaValue> emit_constant_power(SsaValue base, double exponent);
SsaValue emit_reduce_lanes(Reducer reducer, SsaValue vector);

/// What a `Cast` node means. It never calls a library.
SsaValue emit_cast(DType type, SsaValue a);

struct Division {
  SsaValue quotient;
  SsaValue remainder;
};
/// `//` and `%`.
Division emit_division(SsaValue a, SsaValue b);

}  // namespace tw::cpu
