// Stages whose work divides along the same axes, so that they can be computed a tile at a time.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "rules/stage_graph.h"

namespace tw {

/// Each step on a loop rewrites all the stages in it, so a long pipeline is cut into several
/// groups.
constexpr size_t kMostGroupMembers = 12;

/// A tile of about this many rows reuses the other operands of its contractions well.
constexpr int64_t kTallTile = 64;

/// How a tile of one of the last stage's axes reaches an earlier stage.
struct Reach {
  size_t axis;       ///< The earlier stage's own. In a result, it may be a reduction axis.
  double scale = 1;  ///< Its extent is about `scale * tile + halo`.
  double halo = 0;
};

/// A stage, and earlier ones whose work divides along some of its axes.
struct RowGroup {
  size_t root;
  /// The root's axes along which every member divides.
  std::vector<size_t> axes;
  /// Each member, the root included, and the reach of the root's axes in it.
  std::map<size_t, std::map<size_t, Reach>> members;
  /// Empty unless it is a shared pass: then the members that are needed outside the group, the root
  /// included. The last of `axes` is cut into tiles, and only along that one may a result reduce.
  std::set<size_t> results;

  bool is_shared() const { return !results.empty(); }
  bool is_result(size_t member) const { return member == root || results.contains(member); }
};

/// Where the reach of a root axis in `reader` leads in a tensor that it reads, if to one dimension.
std::optional<Reach> follow(const Reach& reach, const StageGraph::Node& reader,
                            const Buffer& producer);
/// The same from all the readers of a stage that are members, if they agree.
std::optional<Reach> reach_from_readers(const StageGraph& graph, const RowGroup& group, size_t axis,
                                        size_t producer);

/// The axis that is cut into tiles. Those before it are taken one at a time, and the rest whole.
size_t row_axis(const StageGraph& graph, const RowGroup& group);
/// The axes that are taken one at a time, from the outermost.
std::vector<size_t> axes_around_rows(const StageGraph& graph, const RowGroup& group);
/// Whether a member adds to its results in every tile, and finishes them only in the last.
bool reduces_along_rows(const StageGraph& graph, const RowGroup& group, size_t member);
/// The extents of a member for a tile of `rows`.
PerAxis member_tile(const StageGraph& graph, const RowGroup& group, size_t member, int64_t rows);
double count_tiles(const StageGraph& graph, const RowGroup& group, int64_t rows);
/// The bytes of the operands of a contraction that do not divide along the rows.
double undivided_bytes(const StageGraph& graph, const RowGroup& group, size_t member,
                       bool with_constants = true);

/// Takes in all that it can of the producers that are not `taken`, as far as only the group reads
/// them. Contractions join only if asked.
RowGroup grow_row_group(const StageGraph& graph, const Target& target, size_t root,
                        const std::vector<bool>& taken, bool with_contractions);

/// Whether the group's contractions would still reuse their operands well, a tile at a time.
bool contractions_fit(const StageGraph& graph, const Target& target, const RowGroup& group);

}  // namespace tw
