// Which stages one launch can compute together, each row by its own team of threads.
#pragma once

#include <map>
#include <vector>

#include "rules/stage_graph.h"

namespace tw::gpu {

/// A stage, and producers whose rows are its own: nothing in one row depends on another.
struct RowGroup {
  size_t root;
  /// For each member, the root included, its axes that number the rows, in the root's order.
  std::map<size_t, std::vector<size_t>> members;

  double rows(const StageGraph& graph) const;
  /// The most work that a member has in one row.
  double longest_row(const StageGraph& graph) const;
  /// The reduction with the most work, or nothing.
  std::optional<size_t> heaviest_reduction(const StageGraph& graph) const;
  /// Whether it is neighbouring rows, and not a row's terms, that lie side by side in memory.
  bool lies_across(const StageGraph& graph) const;
  /// Whether there are too few rows, and those too long, to keep the device busy.
  bool starves(const StageGraph& graph, const Gpu& gpu) const;
};

/// `root`, and the reduction that it reads one element to one if `anchor` names one.
RowGroup least_row_group(const StageGraph& graph, size_t root, std::optional<size_t> anchor);

/// Takes in all that it can of the stages that are not `taken`.
RowGroup grow_row_group(const StageGraph& graph, const Gpu& gpu, RowGroup group,
                        const std::vector<bool>& taken);

/// For each of `axes`, the dimension of `buffer` that it alone indexes in all of a stage's reads;
/// or -1.
std::vector<int> dimensions_along(const Profile& reader, const Buffer& buffer,
                                  const std::vector<size_t>& axes);

}  // namespace tw::gpu
