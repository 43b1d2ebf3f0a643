// Functions that the kernel language lacks, from those that it has.
#pragma once

#include "front/operators/builder.h"

namespace tw::ops {

/// A cast that the model asks for, which rounds to `f16` and `bf16` too.
Buffer rounded_to(Builder& b, DType type, const Buffer& x);

/// `x / y`. Integers round toward 0, as in C.
Buffer truncated_quotient(Builder& b, const Buffer& x, const Buffer& y);

/// What that leaves, which has the sign of `x`. Floats too are divided to a whole number.
Buffer truncated_remainder(Builder& b, const Buffer& x, const Buffer& y);
/// Both are integers. A negative power of anything but 1 and -1 is 0.
Buffer integer_power(Builder& b, const Buffer& base, const Buffer& exponent);
/// The approximation of GELU through `tanh`, as `type`.
Buffer gelu_by_tanh(Builder& b, DType type, const Buffer& x);

// These take a float, and their results have its arithmetic type. Each keeps its relative accuracy
// near 0, overflows only where its result does, and is right at the infinities.
/// log(1 + exp(x))
Buffer softplus(Builder& b, const Buffer& x);
Buffer hyperbolic_sine(Builder& b, const Buffer& x);
Buffer hyperbolic_cosine(Builder& b, const Buffer& x);
Buffer arc_sine(Builder& b, const Buffer& x);
Buffer arc_cosine(Builder& b, const Buffer& x);
Buffer area_sine(Builder& b, const Buffer& x);
Buffer area_cosine(Builder& b, const Buffer& x);
Buffer area_tangent(Builder& b, const Buffer& x);

}  // namespace tw::ops
