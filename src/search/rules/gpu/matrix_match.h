#pragma once

#include "search/rules/gpu/tile_model.h"
#include "search/rules/stage.h"

namespace tw::gpu {

/// The instruction of the device's tensor cores, and the axes, that would do a stage's work with
/// the least padding. Nothing if none computes its term, or its axes are too short to gain.
std::optional<MatrixUse> match_matrix(const Script& script, const Stage& stage);

}  // namespace tw::gpu
