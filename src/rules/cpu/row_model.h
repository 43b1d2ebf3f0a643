// The hardware model of a group of stages that run a tile of rows at a time.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "rules/cpu/row_group.h"

namespace tw {

class RowModel {
 public:
  /// The members of each of the `inner` groups go through a tile a few columns at a time.
  RowModel(const StageGraph& graph, const Target& target, const RowGroup& group,
           const std::vector<RowGroup>& inner);

  /// The fewest rows that split no element of a member that is coarser than the root.
  int64_t granule() const;
  /// The cycles of one thread: the work, halos and partial vectors included; a fixed cost for each
  /// stage of a tile; and the traffic once a tile outgrows a cache.
  double cycles(int64_t rows) const;

  /// For the rows of a tile.
  std::vector<Option> heights(bool parallel) const;
  /// For the adjacent tiles that one task takes.
  std::vector<Option> task_tiles(int64_t rows, bool parallel) const;
  /// The same where each tile keeps the rows of a window that the last one computed.
  std::vector<Option> sliding_tiles(int64_t rows, bool parallel) const;
  /// For the tasks that take the tiles of one batch in turn, each with partial results of its own.
  std::vector<Option> parts(int64_t rows, bool parallel) const;

 private:
  const Profile& root() const { return graph_.nodes[group_.root].profile; }
  /// The bytes that a member keeps in cache for the others.
  double live_bytes(size_t member, PerAxis tile) const;
  /// The same for all that live only in the tile.
  double tile_bytes(int64_t rows) const;
  /// How long a member waits for what it reads: for the start of each run, and for all from outside
  /// that is too much to have been fetched while the last tile computed.
  double waiting_cycles(size_t member, const Profile& tile) const;
  double contraction_cycles(size_t member, const Profile& tile) const;
  /// Of each task, which packs its own copy of what its contractions read whole.
  double packing_cycles() const;
  /// `cycles` on the pool, in tasks of that many rows.
  double shared(double cycles, int64_t rows) const;

  const StageGraph& graph_;
  const Target& target_;
  const RowGroup& group_;
  size_t cut_;
  double undivided_ = 0;  // The bytes that all the contractions read whole, in every tile.
  // For each member of an inner group, the axis that it cuts and the extent that it leaves.
  std::map<size_t, std::pair<size_t, int64_t>> columns_;
};

}  // namespace tw
