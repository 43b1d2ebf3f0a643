#include "search/rules/graph.h"

#include <algorithm>
#include <map>

#include "analysis/blocks.h"
#include "support/lists.h"

namespace tw {

StageGraph::StageGraph(const Script& script) {
  const Func& func = script.func();
  for (const Param& param : func.params) {
    if (param.role == ParamRole::constant) knowledge.constants.insert(param.buffer->name);
  }
  const Outline outline(func);
  std::map<Buffer, size_t> writers;
  for (const Site* stage : outline.stages()) {
    const Buffer& target = target_of(*stage->block);
    Node node{Ref<Block>(*stage->stmt), profile_of(func, *stage->block, script.target()),
              find_param(func, target) != nullptr};
    const std::vector<Buffer> sources = sources_of(*stage->block);
    node.is_constant =
        !node.is_output && !sources.empty() && all_of(sources, [&](const Buffer& source) {
          return knowledge.constants.contains(source->name);
        });
    if (node.is_constant) knowledge.constants.insert(target->name);
    for (const Buffer& source : sources) {
      if (!writers.contains(source)) continue;
      node.producers.push_back(writers[source]);
      nodes[writers[source]].readers.push_back(nodes.size());
    }
    writers[target] = nodes.size();
    nodes.push_back(std::move(node));
  }
}

std::optional<size_t> StageGraph::reduction_behind(size_t index) const {
  const Node& node = nodes[index];
  if (node.producers.empty()) return std::nullopt;
  const size_t last = std::ranges::max(node.producers);
  const Node& sum = nodes[last];
  const auto reads = filtered(node.profile.reads,
                              [&](const Operand& r) { return r.buffer == target_of(*sum.block); });
  if (sum.is_constant || sum.is_output || sum.readers.size() != 1 || !sum.profile.reduces() ||
      reads.size() != 1 || sum.profile.elements() != node.profile.elements()) {
    return std::nullopt;
  }
  std::vector<int> axes;
  for (const Operand::Dimension& dimension : reads[0].dimensions) {
    if (dimension.extent == 1) continue;
    if (dimension.bare_axis < 0 || contains(axes, dimension.bare_axis)) return std::nullopt;
    axes.push_back(dimension.bare_axis);
  }
  return last;
}

}  // namespace tw
