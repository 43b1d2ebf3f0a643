// Functions that the kernel language lacks, from those that it has.
#pragma once

#include "front/operators/builder.h"

namespace tw::program {

/// A cast that the model asks for, which rounds to `f16` and `bf16` too.
Value rounded_to(Builder& b, DType type, Value x);

/// `x / y`. Integers round toward 0, as in C.
Value truncated_quotient(Builder& b, Value x, Value y);

// These take a float, and their results have its arithmetic type. Each keeps its relative accuracy
// near 0, overflows only where its result does, and is right at the infinities.
Value log_one_plus(Builder& b, Value x);
Value exp_minus_one(Builder& b, Value x);
/// log(1 + exp(x))
Value softplus(Builder& b, Value x);
Value hyperbolic_sine(Builder& b, Value x);
Value hyperbolic_cosine(Builder& b, Value x);
Value arc_tangent(Builder& b, Value x);
Value arc_sine(Builder& b, Value x);
Value arc_cosine(Builder& b, Value x);
Value area_sine(Builder& b, Value x);
Value area_cosine(Builder& b, Value x);
Value area_tangent(Builder& b, Value x);

}  // namespace tw::program
