// Constants that stay as narrow in memory as they are given, and are decoded as a product needs
// them.
#pragma once

#include <optional>
#include <vector>

#include "rules/stage_graph.h"

namespace tw {

/// Lays out and schedules `copy`, which holds what `read` takes, as panels of `lanes` columns. That
/// is one vector, whatever a tile takes, so that all sizes can share them. `run` terms lie together
/// in each lane.
void lay_out_panels(Script& script, BlockRef copy, const Operand& read, size_t columns,
                    int64_t lanes, int64_t run = 1);

/// Has the stage decode its weights in registers, from bytes that hold runs of that many terms.
void decode_in_registers(Script& script, const std::string& dot, int64_t run);

/// The map that decodes the weights of a product of floats, if it has one.
std::optional<size_t> decoder_of(const StageGraph& graph, size_t product);

/// Packs what the decoder reads. With the knowledge that this gives, the reduction rule has each
/// task decode its own slices.
Knowledge pack_codes(Script& script, const StageGraph& graph, size_t decoder);

}  // namespace tw
