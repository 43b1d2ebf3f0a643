// Deferred tensorization. A rule only marks a block with the intrinsic that it should become; this
// makes the change once the tiles are fixed.
#pragma once

#include <span>

#include "ir/intrinsic.h"
#include "schedule/schedule.h"

namespace tw {

/// The key of the annotation that marks a block. Its value is the intrinsic's name.
constexpr const char* kTensorizeMark = "tensorize";

/// The intrinsic's name, or nothing if the block has no mark.
std::optional<std::string> tensorize_mark(const Block& block);
/// The tile registers that the intrinsic of its mark works on, or null.
const TileRegisters* marked_tiles(const Block& block);

/// Tensorizes the innermost loops of each marked block of each function of a module, and clears the
/// marks. Where `decompose_reduction` has made an initialiser for such a block, its innermost loop
/// can be vectorized too.
///
/// If one block does not match, it throws a `ScheduleError` and changes no function.
void rewrite_tensorize(std::span<Schedule> module, bool vectorize_initialisers = true);

}  // namespace tw
