#include <algorithm>
#include <string>
#include <utility>

#include "analysis/blocks.h"
#include "rules/cpu/components.h"
#include "rules/cpu/rules.h"
#include "rules/rewrite_tensorize.h"
#include "rules/stage_graph.h"
#include "support/lists.h"

namespace tw {
namespace {

// A copy in planes pays once each element is read this often.
constexpr double kUsesOfPlanes = 8;

/// The order of dimensions that puts those from `first` on before the one that precedes them.
std::vector<size_t> planar_order(size_t rank, size_t first) {
  std::vector<size_t> order = axes_between(0, rank);
  std::rotate(order.begin() + static_cast<ptrdiff_t>(first) - 1,
              order.begin() + static_cast<ptrdiff_t>(first), order.end());
  return order;
}

bool has_layout(const Func& func, const Buffer& buffer) {
  const Temp* temp = find_temp(func, buffer);
  return temp != nullptr && !temp->layout.to.empty();
}

/// Whether its rule lays out its operands by itself.
bool packs_operands(const StageGraph::Node& node) {
  return node.form != StageForm::regular || node.profile.is_contraction() ||
         tensorize_mark(*node.block);
}

void store_own_planes(Script& s, const StageGraph& graph, const StageGraph::Node& node) {
  const Buffer& buffer = target_of(*node.block);
  const auto keeps_together = [&](size_t reader) {
    return packs_operands(graph.nodes[reader]) ||
           any_of(graph.nodes[reader].profile.reads,
                  [&](const Operand& read) { return read.buffer == buffer && read.is_gathered(); });
  };
  if (node.profile.components.empty() || node.profile.reduces() || node.is_pinned ||
      node.is_constant || has_layout(s.func(), buffer) || any_of(node.readers, keeps_together)) {
    return;
  }
  // The layouts of its operands may have changed.
  const BlockRef block = s.block(node.block->name);
  Profile p = profile_of(s.func(), *s.get(block), s.target());
  const double together = std::ranges::min(lane_forms(p), {}, &Option::cost).cost;
  p.write.strides[p.components.front() - 1] = 1;
  const std::vector<Option> options = {{0, together}, {1, cost_apart(p)}};
  if (s.decide(node.block->name + ".planes", options).value != 0)
    s.permute(block, planar_order(p.rank, p.components.front()));
}

/// Whether lanes along a long axis would find the elements of `read` a few apart, many times over.
bool wants_planes(const Profile& p, const Operand& read) {
  if (read.dimensions.size() < 2 || read.is_gathered()) return false;
  const int64_t count = read.dimensions.back().extent;
  double uses = p.reduces() ? p.points() * read.bytes / read.footprint(p.extents) : 1;
  bool is_strided = false;
  for (size_t axis = 0; axis < p.extents.size(); ++axis) {
    if (!p.reduces() && !read.uses(axis)) uses *= real(p.extents[axis]);
    const bool may_have_lanes = p.reduces() || axis + 1 + p.components.size() == p.rank;
    is_strided |= may_have_lanes && read.strides[axis] == count && p.extents[axis] >= p.lanes;
  }
  return is_strided && count > 1 && is_component_count(count, p.lanes) && uses >= kUsesOfPlanes &&
         as_int(read.buffer->shape.back());
}

/// Where a stage's last axes are a window that all its readers reduce over, lanes do best along the
/// axis before that.
void store_window_in_planes(Script& s, const StageGraph& graph, const StageGraph::Node& node) {
  const Profile& p = node.profile;
  const Buffer& buffer = target_of(*node.block);
  if (p.reduces() || node.is_pinned || node.is_constant || node.readers.empty() ||
      !p.components.empty() || has_layout(s.func(), buffer)) {
    return;
  }
  const auto is_window = [&](size_t axis) {
    const auto is_reduced = [&](size_t reader) {
      const Profile& own = graph.nodes[reader].profile;
      return !packs_operands(graph.nodes[reader]) && all_of(own.reads, [&](const Operand& read) {
        return read.buffer != buffer ||
               std::cmp_greater_equal(read.dimensions[axis].bare_axis, own.rank);
      });
    };
    return as_int(node.block->axes[axis].extent).value_or(kMaxExtent) < 2 * p.lanes &&
           p.extents[axis] % p.lanes != 0 && all_of(node.readers, is_reduced);
  };
  size_t first = p.rank;
  while (first > 0 && is_window(first - 1)) --first;
  if (first == 0 || first == p.rank || p.extents[first - 1] < kLongRow * p.lanes) return;
  const bool pays =
      all_of(p.reads, [&](const Operand& read) { return std::abs(read.strides[first - 1]) <= 1; });
  if (s.decide_whether(node.block->name + ".planes", pays))
    s.permute(s.block(node.block->name), planar_order(p.rank, first));
}

void copy_to_planes(Script& s, const StageGraph& graph, const StageGraph::Node& node) {
  const std::string& name = node.block->name;
  for (const Buffer& source : sources_of(*node.block)) {
    const bool is_wanted = any_of(node.profile.reads, [&](const Operand& read) {
      return read.buffer == source && wants_planes(node.profile, read);
    });
    if (!is_wanted || graph.knowledge.is_constant(source) || has_layout(s.func(), source) ||
        !s.decide_whether(name + "." + source->name + ".planes", true)) {
      continue;
    }
    const size_t rank = source->shape.size();
    s.permute(s.apply<prim::CacheRead>(s.block(name), source->name, "global"),
              planar_order(rank, rank - 1));
  }
}

}  // namespace

void store_in_planes(Script& script) {
  const StageGraph graph(script);
  for (const StageGraph::Node& node : graph.nodes) {
    if (!packs_operands(node) && !can_join(node.profile)) copy_to_planes(script, graph, node);
    store_own_planes(script, graph, node);
    store_window_in_planes(script, graph, node);
  }
}

}  // namespace tw
