// What the rules hand one another.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rules/profile.h"
#include "rules/script.h"
#include "rules/shared_packing.h"

namespace tw {

/// A block whose own loops are still one for each axis, wherever it has been placed.
struct Stage {
  /// The profile's extents are those of the loops: of a tile, if the block is computed at one.
  Stage(Script& script, BlockRef block);
  /// Finds the block that now has that one's name.
  Stage(Script& script, const Block& block) : Stage(script, script.block(block.name)) {}

  BlockRef block;
  std::string name;
  Loops loops;
  Profile profile;

  std::string label(std::string_view decision) const { return name + "." + std::string(decision); }
  Loops loops_of(const std::vector<size_t>& axes) const { return picked(loops, axes); }
  Loops spatial_loops() const;
  Loops term_loops() const;
};

/// The elementwise stages that may be computed inside the reduction's loops.
struct Companions {
  std::optional<BlockRef> epilogue;  ///< It reads the result one element to one.
  std::vector<BlockRef> producers;   ///< Only the reduction reads them.
};

/// What the rules know about the function as a whole, by the names of tensors.
struct Knowledge {
  std::set<std::string> constants;  ///< Constant inputs, and all that is computed from them alone.
  std::optional<Panels> panels;     ///< If set, constants are packed just so, or not at all.
  std::string decoded;  ///< Weights that are not to be stored whole, and so count as no constant.

  bool is_constant(const Buffer& buffer) const { return constants.contains(buffer->name); }
};

/// The positions from `first` to just before `last`.
std::vector<size_t> axes_between(size_t first, size_t last);

/// The first axis whose binding uses that variable.
std::optional<size_t> axis_moved_by(const Var& loop, const Block& block);

/// Makes a stage of the partial results over runs of `length` along a reduction axis.
BlockRef factor_axis(Script& script, const Stage& stage, size_t axis, int64_t length);

}  // namespace tw
