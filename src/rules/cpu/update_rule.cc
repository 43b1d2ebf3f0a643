#include <algorithm>
#include <bit>

#include "analysis/blocks.h"
#include "ir/equal.h"
#include "rules/cpu/rules.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kUpdateTaskElements = 4096;

bool is_elementwise(const Block& block, const Load& read) {
  return std::ranges::equal(read.indices, store_of(block).indices, &Expr::same_as);
}

}  // namespace

std::vector<size_t> updates_ending_at(const Func& func, const StageGraph& graph, size_t last,
                                      const std::vector<bool>& taken) {
  const auto can_join = [&](size_t index) {
    const StageGraph::Node& node = graph.nodes[index];
    const auto is_in_step = [&](const Load* read) {
      const Param* param = find_param(func, read->buffer);
      return param == nullptr || !is_written(param->role) || is_elementwise(*node.block, *read);
    };
    return node.form == StageForm::regular && node.is_output && node.profile.rank > 0 &&
           !node.profile.reduces() && node.profile.selectors.empty() &&
           !graph.reduction_behind(index) && all_of(loads_of(*node.block), is_in_step) &&
           equal(target_of(*node.block)->shape, target_of(*graph.nodes[last].block)->shape);
  };
  std::vector<size_t> updates;
  for (size_t index = last + 1; index-- > 0;) {
    if ((index != last && taken[index]) || !can_join(index)) break;
    updates.insert(updates.begin(), index);
  }
  const auto is_inout = [&](size_t index) {
    return find_param(func, target_of(*graph.nodes[index].block))->role == ParamRole::inout;
  };
  return updates.size() > 1 && any_of(updates, is_inout) ? updates : std::vector<size_t>();
}

void schedule_updates(Script& s, const StageGraph& graph, const std::vector<size_t>& updates) {
  const auto stages =
      mapped(updates, [&](size_t index) { return Stage(s, *graph.nodes[index].block); });
  const Stage& last = stages.back();
  double cycles = 0;
  int64_t lanes = last.profile.lanes;
  bool is_flat = s.func().sizes.empty();
  for (const Stage& stage : stages) {
    cycles += map_cycles(stage.profile);
    lanes = std::min<int64_t>(lanes, stage.profile.lanes);
    is_flat = is_flat && all_of(stage.profile.reads, [&](const Operand& read) {
                return read.dimensions.empty() || read.strides == stage.profile.write.strides;
              });
  }
  const auto length = is_flat ? static_cast<uint64_t>(last.profile.elements())
                              : static_cast<uint64_t>(last.profile.extents.back());
  const int64_t width = std::min<int64_t>(s.decide(last.label("vectors"), 2, {1, 4}).value * lanes,
                                          std::bit_ceil(length));
  Loops steps;
  for (const Stage& stage : stages) {
    const Loops cut = s.split(is_flat ? s.fuse(stage.loops) : stage.loops.back(),
                              {kUpdateTaskElements / width, width});
    steps.push_back(cut[1]);
    s.vectorize(cut[2]);
  }
  s.apply<prim::Merge>(steps);
  const Loops loops = s.loops(last.block);
  if (decide_parallel(s, last, cycles)) s.parallel({loops.begin(), loops.end() - 2});
}

}  // namespace tw
