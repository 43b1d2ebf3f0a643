// Products of quantized tensors with a scale for each block of terms:
//
//   dot[i, j, g] = sum(i32(x[i, g, k]) * i32(w[j, g, k]) for k < 32)
//   y[i, j] = sum(f32(dot[i, j, g]) * x_scale[i, g] * w_scale[j, g] for g < G)
#pragma once

#include <optional>
#include <vector>

#include "rules/stage_graph.h"

namespace tw {

/// The stage that sums the results of `dot`, each once, if that is a product of integers with
/// constant weights along one axis of fixed length. Maps may stand between them.
std::optional<size_t> sum_of_blocks(const StageGraph& graph, size_t dot);

/// Whether `dot` is marked with an intrinsic, and its sum can take it one register tile at a time.
bool is_block_product(const StageGraph& graph, size_t dot);

/// Schedules `dot`, its sum, the packing of their constants and the sum's epilogue, and gives them.
std::vector<size_t> schedule_block_product(Script& script, const StageGraph& graph, size_t dot);

}  // namespace tw
