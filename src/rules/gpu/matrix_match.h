#pragma once

#include "rules/gpu/tile_model.h"
#include "rules/stage.h"

namespace tw::gpu {

/// Gives a contraction narrow copies of factors that are narrow floats in all but type, as a padded
/// `f16` tensor is, so that tensor cores can take them.
void narrow_factors(Script& script);

/// The instruction of the device's tensor cores, and the axes, that would do a stage's work with
/// the least padding. Nothing if none computes its term, or its axes are too short to gain.
std::optional<MatrixUse> match_matrix(const Script& script, const Stage& stage);

/// Tensor cores load bytes well only where the terms are adjacent. If an operand's are not, this
/// may add a stage that transposes it, and returns that. A constant is then transposed only once.
std::optional<BlockRef> transpose_operand(Script& script, const Knowledge& knowledge,
                                          const Stage& stage);

}  // namespace tw::gpu
