#include "rules/stage_graph.h"

#include <algorithm>
#include <map>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/find.h"
#include "analysis/scans.h"
#include "arith/linear.h"
#include "ir/build.h"
#include "rules/axis_loops.h"
#include "support/lists.h"

namespace tw {

namespace {

StageForm form_of(const Func& func, const Site* stage, const Sites& steps) {
  const Block& block = *stage->block;
  const Store& store = store_of(block);
  if (any_of(steps, [&](const Site* loop) { return child_holding(nullptr, loop)->holds(stage); }))
    return StageForm::step;
  if (is_sort(store.reducer)) return StageForm::sort;
  if (block.role == BlockRole::init) return StageForm::start;
  if (block.role == BlockRole::update) return StageForm::scatter;
  const auto* choice = store.value.as<Select>();
  if (choice == nullptr || !is_neutral(func, store, choice->if_false)) return StageForm::regular;
  const size_t rank = store.indices.size();
  const auto scatters = [&](const Limit& limit) {
    return !reduces(block) || (limit.kind == Limit::Kind::exact && limit.axis < rank &&
                               any_of(limit.sources, [&](size_t axis) { return axis >= rank; }));
  };
  const bool changes_a_part = !reduces(block) && !holds_data(choice->condition);
  return changes_a_part || any_of(limits_of(func, block), scatters) ? StageForm::scatter
                                                                    : StageForm::regular;
}

/// Whether each read of `buffer` is at the stage's axes, in order, so that its rows are the
/// tensor's.
bool reads_in_step(const Block& block, const Buffer& buffer) {
  return all_of(loads_of(block, buffer), [&](const Load* read) {
    return read->indices.size() <= block.axes.size() &&
           std::equal(read->indices.begin(), read->indices.end(), block.axes.begin(),
                      [](const Expr& index, const Axis& axis) { return axis.var.same_as(index); });
  });
}

int64_t band_of(const Func& func, const Block& block) {
  const Store& store = store_of(block);
  std::vector<Bound> bounds;
  for (const auto* choice = store.value.as<Select>();
       reduces(block) && choice != nullptr && is_neutral(func, store, choice->if_false);
       choice = choice->if_true.as<Select>()) {
    for (const Expr& condition : conjuncts(choice->condition)) {
      if (auto bound = bound_on(condition, block.axes.back().var))
        bounds.push_back(*std::move(bound));
    }
  }
  int64_t band = kMaxExtent;
  for (const Bound& lower : bounds) {
    for (const Bound& upper : bounds) {
      const Expr width = (lower.rest + upper.rest + 1).to_expr();
      if (lower.step == 1 && upper.step == -1 && !uses_any(width, block.axes) && !holds_data(width))
        band = std::min(band, estimate(func, width));
    }
  }
  return band;
}

bool outgrows_arguments(const Func& func, const Buffer& tensor, const Target& target) {
  if (find_param(func, tensor) != nullptr) return false;
  const auto bytes_of = [&](const Buffer& buffer) {
    return size_of(buffer->dtype) *
           volume(mapped(buffer->shape, [&](const Expr& e) { return estimate(func, e); }));
  };
  const double bytes = bytes_of(tensor);
  const auto is_squared = [&](const Size& size) {
    const auto moves = [&](const Expr& extent) { return uses(extent, size.var); };
    return std::ranges::count_if(tensor->shape, moves) > 1 &&
           real(size.hi) * real(size.hi) > real(target.l2_bytes);
  };
  return any_of(func.sizes, is_squared) ||
         (bytes > real(target.l3_bytes) &&
          all_of(func.params, [&](const Param& p) { return bytes > 4 * bytes_of(p.buffer); }));
}

}  // namespace

StageGraph::StageGraph(const Script& script) {
  const Func& func = script.func();
  for (const Param& param : func.params) {
    if (param.role == ParamRole::constant) knowledge.constants.insert(param.buffer->name);
  }
  const Outline outline(func);
  const Sites steps = step_loops(outline);
  std::map<Buffer, size_t> writers;
  for (const Site* stage : outline.stages()) {
    const Buffer& target = target_of(*stage->block);
    Node node{Ref<Block>(*stage->stmt), profile_of(func, *stage->block, script.target()),
              form_of(func, stage, steps), find_param(func, target) != nullptr};
    node.is_launched = any_of(loops_around(stage), is_bound_loop);
    node.edges = std::make_shared<Edges>(func, *node.block);
    // A scan of one step reads nothing of itself, but is still stored as one.
    const Temp* temp = find_temp(func, target);
    node.is_pinned =
        node.is_output || node.form != StageForm::regular || (temp != nullptr && temp->stays_whole);
    node.outgrows_arguments = outgrows_arguments(func, target, script.target());
    if (!stage->block->axes.empty()) node.band = band_of(func, *stage->block);
    const std::vector<Limit> limits = limits_of(func, *stage->block);
    node.live_points = 1;
    for (size_t axis = 0; axis < node.profile.extents.size(); ++axis)
      node.live_points *= real(typical_terms(node.profile, limits, axis));
    // A sort takes each key about once, however many places it has.
    if (node.form == StageForm::sort)
      node.live_points /= real(node.profile.extents[node.profile.rank - 1]);
    const std::vector<Buffer> sources = sources_of(*stage->block);
    node.is_constant =
        !node.is_output && !sources.empty() &&
        all_of(sources, [&](const Buffer& source) { return knowledge.is_constant(source); });
    if (node.is_constant) knowledge.constants.insert(target->name);
    for (const Buffer& source : sources) {
      if (!writers.contains(source) || source == target) continue;
      node.producers.push_back(writers[source]);
      nodes[writers[source]].readers.push_back(nodes.size());
    }
    writers[target] = nodes.size();
    nodes.push_back(std::move(node));
  }
  for (const OldValue& old : func.old_values) pin_readers_of(old);
}

void StageGraph::pin_readers_of(const OldValue& old) {
  size_t writer = nodes.size() - 1;
  while (target_of(*nodes[writer].block) != old.param) --writer;
  // The last stage that each could come to be computed in.
  std::vector<size_t> latest(nodes.size());
  for (size_t index = nodes.size(); index-- > 0;) {
    Node& node = nodes[index];
    latest[index] = index;
    for (const size_t reader : node.readers) {
      if (!node.is_pinned) latest[index] = std::max(latest[index], latest[reader]);
    }
    if (index >= writer || !contains(sources_of(*node.block), old.buffer)) continue;
    reads_before_writes_.emplace_back(index, writer);
    const bool goes_along =
        nodes[writer].form == StageForm::regular && reads_in_step(*node.block, old.buffer);
    if (latest[index] > writer || (latest[index] == writer && !goes_along)) node.is_pinned = true;
  }
}

std::optional<size_t> StageGraph::reduction_behind(size_t index) const {
  const Node& node = nodes[index];
  if (node.producers.empty()) return std::nullopt;
  const size_t last = std::ranges::max(node.producers);
  const Node& sum = nodes[last];
  const auto reads = filtered(node.profile.reads,
                              [&](const Operand& r) { return r.buffer == target_of(*sum.block); });
  if (sum.is_constant || sum.is_pinned || node.form != StageForm::regular ||
      sum.readers.size() != 1 || !sum.profile.reduces() || reads.size() != 1 ||
      sum.profile.elements() != node.profile.elements()) {
    return std::nullopt;
  }
  // It would come to overwrite what a stage between the two has still to read.
  if (any_of(reads_before_writes_,
             [&](const auto& pair) { return pair.second == index && pair.first > last; }))
    return std::nullopt;
  std::vector<int> axes;
  for (const Operand::Dimension& dimension : reads[0].dimensions) {
    if (dimension.extent == 1) continue;
    if (dimension.bare_axis < 0 || contains(axes, dimension.bare_axis)) return std::nullopt;
    axes.push_back(dimension.bare_axis);
  }
  return last;
}

}  // namespace tw
