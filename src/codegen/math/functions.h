// Transcendental functions of `f32` and `f64`. They are inlined, and are the same code for any
// number of lanes, so that a vector loop and its scalar edge agree. docs/numbers.md has their
// accuracy.
//
// Each table of coefficients is a weighted minimax fit, lowest power first, of the function and on
// the interval that its comment gives.
#pragma once

#include "codegen/builder.h"
#include "codegen/math/pieces.h"

namespace tw::cpu::math {

SsaValue exp(SsaValue x);
/// Its error before the last rounding is well under half a unit in the last place. `x.low` must be
/// small even where the result overflows or underflows.
SsaValue exp(Pair x);
/// The exponential of an `f64`, as an `f32`.
SsaValue exp_to_single(SsaValue x);
SsaValue expm1(SsaValue x);
/// For an argument that is far from where e^x overflows or underflows.
SsaValue moderate_expm1(SsaValue x);
SsaValue tanh(SsaValue x);
SsaValue sigmoid(SsaValue x);

SsaValue log(SsaValue x);
SsaValue log1p(SsaValue x);
SsaValue pow(SsaValue x, SsaValue y);

SsaValue erf(SsaValue x);
SsaValue erfc(SsaValue x);
SsaValue gelu(SsaValue x);

SsaValue sin(SsaValue x);
SsaValue cos(SsaValue x);
SsaValue atan2(SsaValue y, SsaValue x);

}  // namespace tw::cpu::math
