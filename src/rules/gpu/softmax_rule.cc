#include <algorithm>
#include <numeric>
#include <set>

#include "analysis/blocks.h"
#include "analysis/find.h"
#include "rules/closed_cascade.h"
#include "rules/gpu/rules.h"
#include "rules/gpu/softmax_model.h"
#include "rules/rewrite_tensorize.h"
#include "rules/stage_graph.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// More terms or sums than this leave a block's memory no room for a step.
constexpr int64_t kLongestFeatures = 512;

/// A softmax whose stages are still as they were written.
struct Softmax {
  std::string extreme;
  std::vector<std::string> scores;  ///< The stages that make its terms, the last first.
  std::optional<size_t> row_axis;   ///< Of the extreme: the one whose rows share keys and values.
  bool is_uneven = false;           ///< Its mask depends on that axis.
  SoftmaxShape shape;
  DType narrow = DType::f32;  ///< The type of the values.
};

class SoftmaxFinder {
 public:
  SoftmaxFinder(Script& script, const StageGraph& graph, size_t extreme)
      : s_(script), graph_(graph), extreme_(graph.nodes[extreme]), found_{extreme_.block->name} {}

  std::optional<Softmax> run(bool may_tensorize) && {
    const Func func = s_.func();
    const Outline outline(func);
    const auto cascade = cascade_of(outline, outline.find(extreme_.block->id), OnlineForm::running);
    if (!cascade || !is_closed(outline, *cascade, s_.target())) return std::nullopt;
    const Profile& p = extreme_.profile;
    SoftmaxShape& shape = found_.shape;
    shape.pieces = may_tensorize && device(s_).has_tensor_cores() ? 1 : 0;
    shape.bytes = 1;
    std::vector<size_t> shared = axes_between(0, p.rank);
    if (!all_of(cascade->sums, [&](const SeparatedSum& sum) { return add_sum(sum, shared); }) ||
        !add_scores() || shape.depth + shape.width == 0)
      return std::nullopt;
    for (const size_t axis : shared) {
      if (p.extents[axis] < shape.rows) continue;
      found_.row_axis = axis;
      shape.rows = p.extents[axis];
    }
    found_.is_uneven = found_.row_axis &&
                       any_uses(cascade->conditions, extreme_.block->axes[*found_.row_axis].var);
    shape.batches = p.elements() / real(shape.rows);
    shape.length = p.extents.back();
    if (shape.width == 0 || shape.width % 16 != 0) shape.pieces = 0;
    return std::move(found_);
  }

 private:
  /// Keeps in `shared` the axes of the rows that its values do not depend on.
  bool add_sum(const SeparatedSum& sum, std::vector<size_t>& shared) {
    const Block& block = *sum.stage->block;
    const auto own = filtered(axes_of(block, AxisKind::spatial),
                              [&](const Axis& axis) { return !contains_equal(sum.row, axis.var); });
    const auto longer = filtered(own, [](const Axis& axis) { return !is_const(axis.extent, 1); });
    if (longer.empty()) return true;
    const int64_t width = as_int(longer[0].extent).value_or(kMaxExtent);
    if (longer.size() > 1 || width > kLongestFeatures) return false;
    SoftmaxShape& shape = found_.shape;
    shape.width += width;
    for (const Load* read : loads_of(block)) {
      if (!any_uses(read->indices, longer[0].var) ||
          !any_uses(read->indices, block.axes.back().var))
        continue;
      std::erase_if(shared,
                    [&](size_t axis) { return any_uses(read->indices, Var(sum.row[axis])); });
      found_.narrow = read->buffer->dtype;
      shape.bytes = std::max<int64_t>(shape.bytes, size_of(found_.narrow));
    }
    const auto rounds = [&](const Expr& e) {
      return any_node<Cast>(e, [&](const Cast& node) {
        return node.value.dtype() == found_.narrow && !uses(node.value, longer[0].var);
      });
    };
    const bool is_rounded = s_.arithmetic() == Arithmetic::approximate || rounds(sum.local);
    if (shape.pieces > 0)
      shape.pieces = !is_narrow_float(found_.narrow) ? 0
                     : is_rounded                    ? 1
                     : found_.narrow == DType::f16   ? 2
                                                     : 3;
    return true;
  }

  bool add_scores() {
    SoftmaxShape& shape = found_.shape;
    std::set<size_t> waiting(extreme_.producers.begin(), extreme_.producers.end());
    while (!waiting.empty()) {
      const StageGraph::Node& node = graph_.nodes[waiting.extract(*waiting.rbegin()).value()];
      const Profile& p = node.profile;
      if (p.elements() < extreme_.profile.points() || node.is_pinned || node.is_constant) continue;
      found_.scores.push_back(node.block->name);
      if (!p.reduces()) {
        waiting.insert(node.producers.begin(), node.producers.end());
        continue;
      }
      const int64_t depth = as_int(node.block->axes.back().extent).value_or(kMaxExtent);
      if (p.extents.size() != p.rank + 1 || depth > kLongestFeatures) return false;
      shape.depth += depth;
      for (const Operand& read : p.reads) shape.bytes = std::max<int64_t>(shape.bytes, read.bytes);
      if (shape.pieces > 0 && !match_matrix(s_, Stage(s_, *node.block), kWarpgroupLanes))
        shape.pieces = 0;
    }
    return true;
  }

  Script& s_;
  const StageGraph& graph_;
  const StageGraph::Node& extreme_;
  Softmax found_;
};

class SoftmaxRule {
 public:
  SoftmaxRule(Script& script, const Softmax& softmax, std::vector<PricedSoftmaxTile> candidates)
      : s_(script), softmax_(softmax) {
    const auto decide = [&](const std::string& name, const auto& property) {
      s_.decide_among(softmax.extreme + "." + name, candidates, property);
    };
    decide("matrices", [](const SoftmaxTile& t) { return t.has_matrices ? 1 : 0; });
    decide("lanes", &SoftmaxTile::lanes);
    decide("items", &SoftmaxTile::items);
    decide("workers", &SoftmaxTile::workers);
    decide("size", &SoftmaxTile::size);
    decide("parts", &SoftmaxTile::parts);
    decide("stages", &SoftmaxTile::stages);
    tile_ = candidates.front().tile;
  }

  void apply() {
    const bool may_round = s_.arithmetic() == Arithmetic::approximate;
    for (const Param& param : s_.func().params) written_.push_back(param.buffer->name);
    for (const Temp& temp : s_.func().temps) written_.push_back(temp.buffer->name);
    steps_ = s_.apply<prim::RunningSoftmax>(s_.block(softmax_.extreme), tile_.size, tile_.parts,
                                            !tile_.has_matrices ? "wide"
                                            : may_round         ? "rounded"
                                                                : "split");
    tile_rows();
    for (const std::string& name : softmax_.scores) s_.compute_at(s_.block(name), steps_);
    take_readers();
    const std::vector<Ref<Block>> members = blocks_in(workers_);
    for (const Ref<Block>& block : members) choose_scope(*block);
    for (const Ref<Block>& block : members) deal_out(Stage(s_, *block));
  }

 private:
  /// The loops of a stage along the rows of a worker, and along a row.
  struct Plane {
    std::optional<size_t> rows;
    std::optional<size_t> columns;
  };

  std::vector<Ref<Block>> blocks_in(LoopRef loop) const {
    const Outline outline(s_.func());
    return mapped(outline.stages(outline.find(s_.get(loop)->var->id)),
                  [](const Site* stage) { return Ref<Block>(*stage->stmt); });
  }

  void tile_rows() {
    const Loops shared = s_.loops(s_.block(blocks_in(steps_).back()->name));
    const size_t first = tile_.parts > 1 ? 2 : 1;
    const size_t rank = store_of(*s_.get(s_.block(softmax_.extreme))).indices.size();
    Loops grid(shared.begin() + 1, shared.begin() + static_cast<ptrdiff_t>(first + rank));
    Loops items;
    if (softmax_.row_axis) {
      const LoopRef rows = shared[first + *softmax_.row_axis];
      const Loops cut = s_.split(rows, {tile_.workers, tile_.items});
      std::erase(grid, rows);
      append(grid, with_batches(grid, cut[0]));
      workers_ = cut[1];
      items = {cut[2]};
    } else {
      if (grid.empty()) grid = {s_.apply<prim::AddUnitLoop>(steps_)};
      workers_ = s_.take_inner(grid.back(), 1);
    }
    s_.reorder(concatenated({grid, {workers_, steps_}, items}));
    s_.apply<prim::Distribute>(steps_);
    grid_ = s_.fuse(grid);
    bind(s_, grid_, ThreadAxis::block_x);
    bind(s_, workers_, ThreadAxis::thread_y);
  }

  /// The innermost loops of the grid. The last blocks to start should all be short, so where tiles
  /// differ in length, a group of batches takes each tile together.
  Loops with_batches(Loops& batches, LoopRef tiles) {
    const int64_t count = batches.empty() ? 1 : as_int(s_.get(batches.back())->extent).value_or(1);
    const int64_t enough = ceil_div(int64_t{2} * device(s_).multiprocessors, extent_of(s_, tiles));
    int64_t group = softmax_.is_uneven ? std::min(enough, count) : 1;
    while (group > 1 && count % group != 0) --group;
    if (group <= 1) return {tiles};
    return {tiles, s_.take_inner(batches.back(), group)};
  }

  /// The stages that read the last step join the launch, and so do the maps behind them that can.
  void take_readers() {
    std::set<Buffer> inside;
    for (const Ref<Block>& block : blocks_in(workers_)) inside.insert(target_of(*block));
    const std::set<Buffer> of_steps = inside;
    for (const StageGraph::Node& node : StageGraph(s_).nodes) {
      const std::vector<Buffer> sources = sources_of(*node.block);
      const auto reads = [&](const std::set<Buffer>& some) {
        return any_of(sources, [&](const Buffer& source) { return some.contains(source); });
      };
      if (node.is_launched || !reads(inside)) continue;
      const auto join = [&] { s_.reverse_compute_at(s_.block(node.block->name), workers_); };
      if (reads(of_steps)) {
        join();
      } else if (node.profile.reduces() || node.form != StageForm::regular ||
                 !reads_in_step(node.profile, inside) || s_.refusal_of(join)) {
        continue;
      }
      inside.insert(target_of(*node.block));
    }
  }

  /// Whether each of its elements needs only what the thread that makes it holds.
  bool reads_in_step(const Profile& p, const std::set<Buffer>& inside) const {
    const auto own =
        filtered(p.reads, [&](const Operand& read) { return inside.contains(read.buffer); });
    const auto is_bare = [](const Operand& read) {
      return all_of(read.dimensions,
                    [](const auto& d) { return d.bare_axis >= 0 || d.extent == 1; });
    };
    return tile_.parts == 1 && all_of(own, is_bare) &&
           any_of(own, [&](const Operand& read) { return read.elements() == p.elements(); });
  }

  void choose_scope(const Block& block) {
    const Outline outline(s_.func());
    const Temp* temp = find_temp(s_.func(), target_of(block));
    const Site* worker = outline.find(s_.get(workers_)->var->id);
    if (temp == nullptr || !all_of(outline.readers(temp->buffer),
                                   [&](const Site* reader) { return worker->holds(reader); }))
      return;
    if (tile_.has_matrices || temp->stays_whole)
      s_.apply<prim::SetScope>(s_.block(block.name), 0, tile_.has_matrices ? "warp" : "local");
  }

  Plane plane_of(const Stage& stage) const {
    const Profile& p = stage.profile;
    const std::vector<size_t> longer = p.long_axes(axes_between(0, p.rank));
    if (longer.empty()) return {};
    if (longer.size() == 1) return tile_.items > 1 ? Plane{longer[0], {}} : Plane{{}, longer[0]};
    const Ref<Block> block = s_.get(stage.block);
    const auto follows = [&](size_t axis, LoopRef loop) {
      return extent_of(s_, loop) > 1 && uses(block->axes[axis].binding, s_.get(loop)->var);
    };
    if (follows(longer.front(), steps_) || follows(longer.back(), workers_))
      return {longer.back(), longer.front()};
    return {longer.front(), longer.back()};
  }

  void deal_out(const Stage& stage) {
    const Profile& p = stage.profile;
    Plane plane = plane_of(stage);
    const bool is_product = p.reduces() && plane.columns;
    const bool is_score = contains(softmax_.scores, stage.name);
    if ((is_product && !is_score) ||
        any_of(p.reads, [&](const Operand& read) { return of_sums_.contains(read.buffer); }))
      of_sums_.insert(p.write.buffer);
    if (is_product) stage_operands(stage, plane, is_score);
    if (tile_.has_matrices) {
      // Lowering spreads all else over the fragments.
      if (is_product) mark_product(stage, plane);
      return;
    }
    if (p.reduces() && !is_product) plane.columns = p.extents.size() - 1;
    Loops order = stage.loops;
    Loops items;
    const auto take = [&](size_t axis) {
      std::erase(order, stage.loops[axis]);
      return stage.loops[axis];
    };
    if (plane.rows) items.push_back(take(*plane.rows));
    if (plane.columns) {
      // Neighbouring threads read different rows of the keys, but one row of the values.
      const int64_t each = std::max<int64_t>(p.extents[*plane.columns] / tile_.lanes, 1);
      const int64_t run = of_sums_.contains(p.write.buffer) ? std::gcd<int64_t>(each, 4) : 1;
      const Loops cut = s_.split(take(*plane.columns), {tile_.lanes, run});
      Loops terms;
      if (is_product) terms = s_.split(take(p.extents.size() - 1), {kGpuVectorBytes / 2});
      append(items, Loops{cut[0], cut[2]});
      s_.reorder(concatenated({order, {cut[1]}, terms, items}));
      bind(s_, cut[1], ThreadAxis::thread_x);
      if (is_product) items.push_back(terms[1]);
    }
    for (const LoopRef loop : items) s_.unroll(with_fixed_extents(s_, {loop})[0]);
  }

  void stage_operands(const Stage& product, const Plane& plane, bool is_score) {
    std::vector<Buffer> unstaged;
    for (const Operand& read : product.profile.reads) {
      const int64_t access = std::ranges::count(unstaged, read.buffer);
      unstaged.push_back(read.buffer);
      const bool has_columns = read.uses(*plane.columns);
      if (!product.profile.is_reduced(read) || (!is_score && !has_columns) ||
          (has_columns && plane.rows && read.uses(*plane.rows)))
        continue;
      const std::string& name = read.buffer->name;
      std::optional<BlockRef> copy;
      if (!is_score) {
        if (contains(written_, read.buffer->name)) continue;
        copy = s_.block(name);
      } else if (s_.refusal_of([&] {
                   copy = contains(read.strides, Operand::kIrregular)
                              ? s_.apply<prim::Reindex>(product.block, name)
                              : s_.apply<prim::CacheRead>(product.block, name, "shared",
                                                          std::nullopt, access);
                 })) {
        continue;
      }
      unstaged.pop_back();
      s_.apply<prim::SetScope>(*copy, 0, "shared");
      s_.compute_at(*copy, has_columns ? steps_ : grid_);
      const Stage stage(s_, *copy);
      const auto longer = stage.profile.long_axes(axes_between(0, stage.loops.size()));
      if (!tile_.has_matrices && is_score && longer.size() > 1)
        pad_rows(s_, *copy, longer.end()[-2]);
      copy_tile(s_, stage, in_source_order(stage), stage.profile.write.buffer, tile_.lanes,
                tile_.workers);
      if (has_columns && tile_.stages > 1 && extent_of(s_, steps_) > 1)
        s_.apply<prim::PipelineFetch>(*copy, tile_.stages);
    }
  }

  void mark_product(const Stage& stage, const Plane& plane) {
    const size_t terms = stage.loops.size() - 1;
    const Loops columns = s_.split(stage.loops[plane.columns.value()], {8});
    const Loops steps = s_.split(stage.loops[terms], {16});
    Loops outer = stage.loops_of(filtered(axes_between(0, terms), [&](size_t axis) {
      return axis != plane.rows && axis != plane.columns;
    }));
    append(outer, Loops{steps[0], columns[0]});
    s_.reorder(concatenated({outer, {stage.loops[plane.rows.value()], columns[1], steps[1]}}));
    for (const LoopRef loop : with_fixed_extents(s_, outer)) s_.unroll(loop);
    const std::string intrinsic = fmt::format("wgmma_{}", name_of(softmax_.narrow));
    if (!s_.would_accept([&] { s_.apply<prim::Tensorize>(stage.block, intrinsic); }))
      throw ScheduleError("tensor cores cannot take " + stage.name);
    s_.apply<prim::Annotate>(stage.block, kTensorizeMark, intrinsic);
  }

  Script& s_;
  const Softmax& softmax_;
  SoftmaxTile tile_{};
  LoopRef grid_;
  LoopRef workers_;
  LoopRef steps_;
  std::vector<std::string> written_;  // The tensors that were there before the running form.
  std::set<Buffer> of_sums_;  // The tensors whose columns are a row's sums, and not its terms.
};

/// Returns whether it changed the stages.
bool launch_softmax(Script& s, const StageGraph& graph, size_t extreme, Ambition ambition) {
  for (const bool may_tensorize : {true, false}) {
    if (may_tensorize && ambition != Ambition::full) continue;
    const auto softmax = SoftmaxFinder(s, graph, extreme).run(may_tensorize);
    const auto tiles =
        softmax ? softmax_tiles(softmax->shape, device(s)) : std::vector<PricedSoftmaxTile>();
    if (tiles.empty() || !s.decide_whether(softmax->extreme + ".running", true)) return false;
    if (!s.refusal_of([&] { SoftmaxRule(s, *softmax, tiles).apply(); })) return true;
    if (softmax->shape.pieces == 0) break;
  }
  return false;
}

}  // namespace

void launch_softmaxes(Script& s, Ambition ambition) {
  if (s.arithmetic() == Arithmetic::strict) return;
  std::set<std::string> seen;
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    const StageGraph graph(s);
    for (size_t i = 0; i < graph.nodes.size() && !has_changed; ++i) {
      const StageGraph::Node& node = graph.nodes[i];
      const Reducer reducer = store_of(*node.block).reducer;
      if ((reducer == Reducer::max || reducer == Reducer::min) && node.form == StageForm::regular &&
          !node.is_constant && seen.insert(node.block->name).second)
        has_changed = launch_softmax(s, graph, i, ambition);
    }
  }
}

}  // namespace tw::gpu
