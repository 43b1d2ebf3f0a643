// What a tiled contraction costs on a GPU, with or without its matrix instruction.
#pragma once

#include <array>
#include <compare>
#include <optional>
#include <vector>

#include "ir/intrinsic.h"
#include "rules/profile.h"

namespace tw::gpu {

/// A matrix instruction, and the stage's axis for each of its own.
struct MatrixUse {
  const Intrinsic* intrinsic;
  std::vector<size_t> axes;

  /// The instruction's extent along an axis of the stage: 1 for one that it does not cover.
  int64_t extent_along(size_t axis) const;
  int64_t lanes() const { return intrinsic->fragments[0].lanes; }
  bool is_for_warpgroups() const { return intrinsic->is_for_warpgroups(); }
};

/// A block's share of a contraction. A worker is a thread, or the lanes of a matrix instruction.
struct Tile {
  PerAxis workers;     ///< Along each spatial axis.
  PerAxis items;       ///< The results of one worker along each.
  int64_t depth = 16;  ///< About how many terms the block brings to shared memory at a time.
  int64_t stages = 2;  ///< How many such slices are there or on their way.
  int64_t parts = 1;   ///< The blocks that share the terms, whose results a second launch combines.
};

struct PricedTile {
  Tile tile;
  double cycles;
};

/// Counts what each multiprocessor issues, reads from shared memory and fetches from the second
/// cache, and the latency that its resident warps cannot hide. It knows only how each operand
/// moves with each axis, so products, convolutions and distances are one case.
class TileModel {
 public:
  /// `staged` says for each read whether it goes through shared memory.
  TileModel(const Profile& profile, const Gpu& gpu, std::vector<bool> staged,
            std::optional<MatrixUse> matrix);

  /// All that a descent met which fit the device. With `may_part`, some of them are in parts.
  std::vector<PricedTile> candidates(bool may_part) const;
  /// The same workers and items, with each depth and number of stages that fits.
  std::vector<PricedTile> with_other_slices(Tile tile) const;

  /// The extents of a block's tile along all axes, for one slice of the terms.
  PerAxis extents(const Tile& tile) const;
  int64_t threads(const Tile& tile) const;
  /// The shared memory that is still taken when the results are stored.
  double held_bytes(const Tile& tile) const;
  /// The reduction axis that is cut into parts.
  size_t longest_axis() const;
  /// The spatial axis along which the result is contiguous.
  size_t column_axis() const;
  /// How many of a thread's results along an axis are adjacent. Adjacent ones share vectors or
  /// windows; others are dealt out in turn, so that neighbouring threads read different banks.
  int64_t run(const Tile& tile, size_t axis) const;
  /// Whether the threads of a block differ in a dimension of a read other than its last, whose
  /// stride in shared memory is then padded.
  bool is_padded(const Tile& tile, const Operand& read, size_t dimension) const;

 private:
  /// What one slice costs a block.
  struct Slice {
    double shared_bytes = 0;
    double fetched_bytes = 0;  ///< From the second cache, in whole sectors.
    double fetches = 0;        ///< Instructions of each thread, as is the next.
    double loads = 0;
    double wavefronts = 0;  ///< Cycles of shared memory, for each warp.
    double registers = 0;   ///< Beside the results.
  };

  bool has_warpgroups() const { return matrix_ && matrix_->is_for_warpgroups(); }
  double cycles(const Tile& tile) const;
  Slice slice(const Tile& tile, const PerAxis& block) const;
  void add_reads(const Tile& tile, const PerAxis& block, const Operand& read, Slice& slice) const;
  void add_fetch(const Tile& tile, const PerAxis& block, size_t index, Slice& slice) const;
  std::vector<std::array<int64_t, 2>> shapes(size_t axis) const;
  /// Starts from `best`, and adds to `met` the tiles on its way that are not far behind.
  void descend(Tile best, std::vector<PricedTile>& met) const;

  const Profile& p_;
  const Gpu& gpu_;
  std::vector<bool> staged_;
  std::optional<MatrixUse> matrix_;
};

}  // namespace tw::gpu
