#include "rules/gpu/row_group.h"

#include <algorithm>

#include "analysis/blocks.h"
#include "rules/gpu/steps.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// Each step on a loop rewrites all the stages in it, so a long pipeline is cut into several groups.
constexpr size_t kMostMembers = 16;
// One block gets through this many elements in about the time that a second launch would add.
constexpr double kLongestLoneRow = 32768;
// The results of a reduction stay on the chip, so a row may have only so many.
constexpr double kMostResultsInRow = 2048;
constexpr int64_t kNearStride = 4;

bool follows_reduction(const StageGraph& graph, size_t index) {
  std::vector<bool> follows;
  for (const StageGraph::Node& node : std::span(graph.nodes).first(index + 1)) {
    follows.push_back(node.profile.reduces() ||
                      any_of(node.producers, [&](size_t p) { return follows[p]; }));
  }
  return follows[index];
}

/// The group with one more producer, and without the row axes along which that does not divide.
RowGroup with_member(const StageGraph& graph, RowGroup group, size_t index) {
  const StageGraph::Node& node = graph.nodes[index];
  std::optional<std::vector<int>> own;
  for (const size_t reader : node.readers) {
    if (!group.members.contains(reader)) continue;
    const std::vector<size_t>& axes = group.members[reader];
    std::vector<int> dimensions =
        dimensions_along(graph.nodes[reader].profile, target_of(*node.block), axes);
    for (size_t i = 0; i < axes.size(); ++i) {
      const int d = dimensions[i];
      if (d < 0 || (own && (*own)[i] != d) ||
          Linear(node.block->axes[d].extent) !=
              Linear(graph.nodes[reader].block->axes[axes[i]].extent)) {
        dimensions[i] = -1;
      }
    }
    own = std::move(dimensions);
  }
  const std::vector<int>& dimensions = own.value();
  group.members[index].assign(dimensions.begin(), dimensions.end());
  for (auto& [member, axes] : group.members) {
    for (size_t i = dimensions.size(); i-- > 0;) {
      if (dimensions[i] < 0) axes.erase(axes.begin() + static_cast<ptrdiff_t>(i));
    }
  }
  return group;
}

}  // namespace

std::vector<int> dimensions_along(const Profile& reader, const Buffer& buffer,
                                  const std::vector<size_t>& axes) {
  return mapped(axes, [&](size_t axis) {
    std::optional<int> agreed;
    for (const Operand& read : reader.reads) {
      if (read.buffer != buffer) continue;
      agreed = agreed.value_or(read.dimension_of(axis)) == read.dimension_of(axis)
                   ? read.dimension_of(axis)
                   : -1;
    }
    return agreed.value_or(-1);
  });
}

double RowGroup::rows(const StageGraph& graph) const {
  return graph.nodes[root].profile.points(members.at(root));
}

double RowGroup::longest_row(const StageGraph& graph) const {
  double most = 0;
  for (const auto& [member, axes] : members)
    most = std::max(most, graph.nodes[member].profile.points());
  return most / rows(graph);
}

std::optional<size_t> RowGroup::heaviest_reduction(const StageGraph& graph) const {
  std::optional<size_t> heaviest;
  for (const auto& [member, axes] : members) {
    const Profile& p = graph.nodes[member].profile;
    if (p.reduces() && (!heaviest || p.points() > graph.nodes[*heaviest].profile.points()))
      heaviest = member;
  }
  return heaviest;
}

bool RowGroup::lies_across(const StageGraph& graph) const {
  const size_t member = heaviest_reduction(graph).value_or(root);
  const Profile& p = graph.nodes[member].profile;
  const auto axes = p.long_axes(members.at(member));
  if (axes.empty() || p.reads.empty()) return false;
  const auto& largest = *std::ranges::max_element(
      p.reads, {}, [&](const Operand& read) { return read.footprint(p.extents); });
  return largest.uses(axes.back()) && std::abs(largest.strides[axes.back()]) <= kNearStride;
}

bool RowGroup::starves(const StageGraph& graph, const Gpu& gpu) const {
  const double abreast = lies_across(graph) ? std::min<double>(gpu.warp_size, rows(graph)) : 1;
  return rows(graph) / abreast < gpu.multiprocessors / 2.0 &&
         longest_row(graph) * abreast > kLongestLoneRow;
}

RowGroup least_row_group(const StageGraph& graph, size_t root, std::optional<size_t> anchor) {
  const Profile& p = graph.nodes[root].profile;
  // An axis of one element need not be followed, and may not even reach the producers.
  const RowGroup alone = {root, {{root, filtered(axes_between(0, p.rank), [&](size_t axis) {
                                    return !is_const(graph.nodes[root].block->axes[axis].extent, 1);
                                  })}}};
  return anchor && *anchor != root ? with_member(graph, alone, *anchor) : alone;
}

RowGroup grow_row_group(const StageGraph& graph, const Gpu& gpu, RowGroup group,
                        const std::vector<bool>& taken) {
  const auto is_member = [&](size_t index) { return group.members.contains(index); };
  for (size_t index = group.root; index-- > 0 && group.members.size() < kMostMembers;) {
    const StageGraph::Node& node = graph.nodes[index];
    const auto behind = graph.reduction_behind(index);
    // The group takes the place of its root, so other readers must come later than that.
    if (taken[index] || is_member(index) || (node.is_pinned && !node.is_output) ||
        node.is_constant || node.profile.is_contraction() ||
        (behind && graph.nodes[*behind].profile.is_contraction()) ||
        !any_of(node.readers, is_member) || !all_of(node.readers, [&](size_t reader) {
          return is_member(reader) || reader > group.root;
        })) {
      continue;
    }
    const RowGroup grown = with_member(graph, group, index);
    const bool loses_rows = grown.rows(graph) < group.rows(graph);
    const bool stays_on_chip = all_of(grown.members, [&](const auto& member) {
      const StageGraph::Node& stage = graph.nodes[member.first];
      const Profile& p = stage.profile;
      const auto is_fixed = [&](size_t axis) {
        return contains(member.second, axis) || as_int(stage.block->axes[axis].extent);
      };
      return !p.reduces() || (all_of(axes_between(0, p.rank), is_fixed) &&
                              p.elements() / grown.rows(graph) <= kMostResultsInRow);
    });
    if ((!loses_rows || follows_reduction(graph, index)) && stays_on_chip &&
        !grown.starves(graph, gpu))
      group = grown;
  }
  return group;
}

}  // namespace tw::gpu
