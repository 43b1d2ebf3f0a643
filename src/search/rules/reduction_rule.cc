#include "search/rules/reduction_rule.h"

#include <algorithm>
#include <numeric>

#include "analysis/blocks.h"
#include "search/rewrite_tensorize.h"
#include "search/rules/intrinsic_rule.h"
#include "search/rules/map_rule.h"
#include "search/rules/phases.h"
#include "search/rules/tiling_choice.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// A reduction with fewer results than this for each thread is also cut along its terms.
constexpr double kFewResults = 2;

/// Makes each part of a long reduction with few results a task of its own. Returns the stage of the
/// partial results, still in one loop for each axis.
std::optional<Stage> factor_into_parts(Script& s, const Stage& stage) {
  const Profile& p = stage.profile;
  const int threads = s.target().threads;
  const size_t longest =
      std::max_element(p.extents.begin() + static_cast<ptrdiff_t>(p.rank), p.extents.end()) -
      p.extents.begin();
  size_t axis = p.rank;
  while (axis < longest && p.extents[axis] < 4 * threads) ++axis;
  const double vectors =
      p.rank > 0 && p.reads.size() == 1 && p.reads[0].strides[p.rank - 1] == 1 ? 4 * p.lanes : 1;
  if (p.elements() / vectors >= kFewResults * threads || p.extents[axis] < 4 * threads ||
      !s.func().sizes.empty() || !decide_parallel(s, stage, map_cycles(p) / 2)) {
    return std::nullopt;
  }
  const int64_t parts =
      s.decide(stage.label("parts"), 4 * threads, {threads, 2 * threads, 16 * threads}).value;
  const bool is_last = axis + 1 == p.extents.size();
  const Loops cut = s.split(
      stage.loops[axis], {round_up(ceil_div(p.extents[axis], parts), is_last ? 8 * p.lanes : 1)});
  Loops order = {cut[0]};
  order.insert(order.end(), stage.loops.begin(),
               stage.loops.begin() + static_cast<ptrdiff_t>(axis));
  s.reorder(order);
  return Stage(s, s.make_block("rfactor", {cut[0], 0}));
}

/// Numbers the reduction axes as the largest operand that cannot be rearranged lies in memory,
/// whatever order they were written in.
Stage with_terms_in_order(Stage stage, const Knowledge& knowledge) {
  Profile& p = stage.profile;
  const auto weight = [&](const Operand& read) {
    return knowledge.constants.contains(read.buffer->name) ? 0 : read.footprint(p.extents);
  };
  const auto largest = std::ranges::max_element(p.reads, {}, weight);
  const auto stride = [&](size_t axis) {
    return largest->uses(axis) ? std::abs(largest->strides[axis]) : Operand::kIrregular;
  };
  for (size_t next = p.rank + 1; largest != p.reads.end() && next < p.extents.size(); ++next) {
    for (size_t axis = next; axis > p.rank && stride(axis) > stride(axis - 1); --axis) {
      p.swap_axes(axis, axis - 1);
      std::swap(stage.loops[axis], stage.loops[axis - 1]);
    }
  }
  return stage;
}

class ReductionRule {
 public:
  ReductionRule(Script& script, const Knowledge& knowledge, Stage stage, const Setting& setting,
                Companions companions)
      : s_(script),
        knowledge_(knowledge),
        phases_(take_one_phase(script, stage)),
        stage_(with_terms_in_order(std::move(stage), knowledge)),
        group_(group_terms(script, stage_)),
        p_(stage_.profile),
        setting_(setting),
        companions_(std::move(companions)),
        model_(p_, script.target(), setting,
               mapped(p_.reads, [&](const Operand& read) { return is_constant(read.buffer); })),
        choice_(choose_tiling(script, stage_, setting, model_)),
        t_(choice_.tiling) {}

  void apply() {
    if (model_.needs_transpose(t_)) transpose_result();
    tile();
    for (size_t read = 0; read < p_.reads.size(); ++read) pack(read);
    for (size_t read = 0; group_ && read < p_.reads.size(); ++read) interleave(p_.reads[read]);
    for (const BlockRef producer : companions_.producers) {
      place_producer(producer,
                     *std::ranges::find(p_.reads, target_of(*s_.get(producer)), &Operand::buffer));
    }
    if (companions_.epilogue) attach_epilogue(*companions_.epilogue);
    decide_prefetch();
    if (t_.parallel != 0 && !tasks_.empty()) s_.parallel(tasks_);
  }

 private:
  bool is_constant(const Buffer& buffer) const {
    return knowledge_.constants.contains(buffer->name);
  }
  bool is_spatial(int64_t axis) const { return axis < static_cast<int64_t>(p_.rank); }
  bool is_sliced() const {
    return model_.sliced_axis(t_) >= 0 && t_.slice < p_.extents[model_.sliced_axis(t_)];
  }
  Setting inside() const {
    return {setting_.task.value_or(tasks_.empty() ? terms_[0] : tasks_.back())};
  }

  /// The accumulators go to a tensor that is contiguous along their lanes, and the epilogue turns
  /// it.
  void transpose_result() {
    if (!companions_.epilogue)
      companions_.epilogue = s_.make_block("cache_write", {stage_.block, 0, "global"});
    std::vector<size_t> order(p_.rank);
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + t_.vector_axis, order.begin() + t_.vector_axis + 1, order.end());
    s_.permute(stage_.block, order);
  }

  void tile() {
    Loops rows;
    Loops vectors;
    Loops vector_tiles;
    Loops other_tiles;
    Loops phases;
    const int64_t depth_axis = model_.depth_axis(t_);
    for (int64_t axis = 0; axis < std::ssize(p_.extents); ++axis) {
      Loops cut = {stage_.loops[axis]};
      const auto split = [&](std::vector<Decided> sizes) {
        if (phases_[axis] > 1) sizes.emplace_back(phases_[axis]);
        if (!sizes.empty()) cut = s_.split(cut[0], sizes);
        if (phases_[axis] == 1) return;
        phases.push_back(cut.back());
        cut.pop_back();
      };
      if (axis == t_.vector_axis) {
        std::vector<Decided> sizes = {choice_[&Tiling::vectors], model_.lanes(t_)};
        if (is_spatial(axis)) sizes.insert(sizes.begin(), choice_[&Tiling::vector_tiles]);
        split(sizes);
        vectors = {cut.end() - 2, cut.end()};
        if (is_spatial(axis)) vector_tiles = {cut[1]};
      } else if (axis == t_.row_axis) {
        split({choice_[&Tiling::row_tiles], choice_[&Tiling::rows]});
        other_tiles.push_back(cut[1]);
        rows = {cut[2]};
      } else if (axis == depth_axis) {
        split({choice_[&Tiling::depth]});
        other_tiles.insert(model_.is_depth_inside(t_) ? other_tiles.end() : other_tiles.begin(),
                           cut[1]);
      } else if (axis == model_.sliced_axis(t_) && is_sliced()) {
        split({choice_[&Tiling::slice]});
        slices_ = {cut[0]};
        cut = {cut[1]};
      } else {
        split({});
      }
      (is_spatial(axis) ? tasks_ : terms_).push_back(cut[0]);
    }
    tasks_ = mapped(model_.task_order(t_), [&](int64_t axis) { return tasks_[axis]; });
    tiles_ = t_.vectors_outside != 0 ? vector_tiles : other_tiles;
    append(tiles_, t_.vectors_outside != 0 ? other_tiles : vector_tiles);
    tiles_.insert(tiles_.begin(), phases.begin(), phases.end());
    const Loops unrolled = unrolled_terms();
    Loops registers = rows;
    registers.push_back(vectors[0]);
    const Loops innermost = group_ ? instruction_loops(registers, vectors[1]) : Loops{vectors[1]};

    Loops order;
    for (const Loops& part : {tasks_, slices_, tiles_, terms_, unrolled, registers, innermost})
      append(order, part);
    s_.reorder(order);
    for (const Loops& part : {unrolled, registers}) {
      for (const LoopRef loop : part) s_.unroll(loop);
    }
    if (!group_) s_.vectorize(vectors[1]);
    if (terms_.empty()) terms_ = unrolled;
  }

  /// The loops that `rewrite_tensorize` will take. A matrix instruction takes a few of the rows,
  /// and only a part of the lanes.
  Loops instruction_loops(Loops& registers, LoopRef lanes) {
    if (p_.instruction_rows == 1) return {group_->loop, lanes};
    const Loops rows = s_.split(registers[0], {p_.instruction_rows});
    const Loops columns = s_.split(lanes, {group_->columns});
    registers[0] = rows[0];
    registers.push_back(columns[0]);
    return {group_->loop, rows[1], columns[1]};
  }

  /// Takes the innermost terms out of `terms_`: short axes whole, or else a few of a long one.
  Loops unrolled_terms() {
    if (!is_spatial(t_.vector_axis)) return {};
    const auto extent_of = [&](LoopRef loop) {
      return as_int(s_.get(loop)->extent).value_or(kMaxExtent);
    };
    // Copies of a tap that slides along the rows would keep their loads for one another, and spill.
    std::vector<bool> spills;
    for (size_t axis = p_.rank; axis < p_.extents.size(); ++axis)
      spills.push_back(model_.shares_too_much(t_, axis));
    if (const size_t last = terms_.size() - 1;
        last > 0 && spills[last] && !spills[last - 1] && p_.extents[p_.rank + last - 1] > 1 &&
        s_.decide(stage_.label("swap_taps"), 1, {0, 1}).value != 0) {
      std::swap(terms_[last], terms_[last - 1]);
      std::vector<bool>::swap(spills[last], spills[last - 1]);
    }
    int64_t safe = 1;
    for (size_t i = terms_.size(); i-- > 0 && !spills[i];)
      safe = std::min(safe * std::min<int64_t>(extent_of(terms_[i]), 64), int64_t{64});
    // Powers of two for a long axis, and each count that ends at a whole short one.
    std::vector<int64_t> counts = {1};
    for (auto loop = terms_.rbegin(); loop != terms_.rend() && extent_of(*loop) <= 8; ++loop) {
      if (extent_of(*loop) > 0 && counts.back() * extent_of(*loop) <= 49)
        add_once(counts, counts.back() * extent_of(*loop));
    }
    if (extent_of(terms_.back()) > 8) counts = {1, 2, 4, 8};
    // Unrolled whole, a period such as that of two weights in a byte needs no arithmetic.
    const auto is_whole = [period = innermost_period()](int64_t count) {
      return count % period == 0;
    };
    if (any_of(counts, is_whole)) counts = filtered(counts, is_whole);
    const double body = (p_.combining() + 0.5) * static_cast<double>(t_.rows * t_.vectors);
    // The taps of a window that is unrolled whole share their loads between rows.
    double budget = p_.is_contraction() ? 150 : 320;
    // Copies of a term of several instructions get interleaved, and then spill a full tile.
    if (extent_of(terms_.back()) > 8) budget = p_.combining() <= 1 ? 75 : group_ ? 48 : 24;
    const auto affordable = filtered(counts, [&](int64_t n) {
      return n == counts[0] || (n <= safe && real(n) * body <= budget);
    });
    const Decided count = s_.decide(stage_.label("unroll"), affordable.back(), counts);

    Loops unrolled;
    if (count.value > 1 && extent_of(terms_.back()) > 8) {
      const Loops cut = s_.split(terms_.back(), {count});
      terms_.back() = cut[0];
      return {cut[1]};
    }
    for (int64_t left = count.value; left > 1 && !terms_.empty() && extent_of(terms_.back()) > 0 &&
                                     extent_of(terms_.back()) <= left;) {
      left /= extent_of(terms_.back());
      unrolled.insert(unrolled.begin(), terms_.back());
      terms_.pop_back();
    }
    return unrolled;
  }

  int64_t innermost_period() const {
    const Ref<Block> block = s_.get(stage_.block);
    const Var& loop = s_.get(terms_.back())->var;
    for (const Axis& axis : block->axes) {
      if (uses(axis.binding, loop)) return period_of(store_of(*block).value, axis.var);
    }
    return 1;
  }

  /// The loop of which one iteration works on one slice of one task, if there is such a loop.
  std::optional<LoopRef> slice_loop() const {
    if (!slices_.empty()) return slices_[0];
    return tasks_.empty() ? std::nullopt : std::optional(tasks_.back());
  }

  /// A producer that only this stage reads becomes the packing itself.
  BlockRef copy_of(const Buffer& buffer) {
    auto& producers = companions_.producers;
    const auto own = std::ranges::find_if(
        producers, [&](BlockRef b) { return target_of(*s_.get(b)) == buffer; });
    if (own == producers.end())
      return s_.make_block("cache_read", {stage_.block, buffer->name, "global"});
    const BlockRef block = *own;
    producers.erase(own);
    return block;
  }

  void pack(size_t read) {
    const Operand& operand = p_.reads[read];
    if (!contains(sources_of(*s_.get(stage_.block)), operand.buffer) ||
        contains(packed_, operand.buffer))
      return;
    const Packing packing = model_.packing_of(t_, read);
    if (packing == Packing::none) return;
    Grain grain = {static_cast<size_t>(operand.dimension_of(t_.vector_axis)),
                   t_.vectors / decide_streams(operand) * model_.lanes(t_)};
    if (!operand.uses(t_.vector_axis)) {
      // Rows that are adjacent already need only be brought together, in whole vectors.
      const bool adjacent = operand.strides[t_.row_axis] == 1 && !is_constant(operand.buffer);
      grain = {static_cast<size_t>(operand.dimension_of(t_.row_axis)), adjacent ? 0 : t_.rows};
    }

    grain.interleaving = interleaving_of(operand);
    const BlockRef copy = copy_of(operand.buffer);
    std::optional<LoopRef> place = packing == Packing::slice ? slice_loop() : setting_.task;
    if (is_constant(operand.buffer)) place.reset();
    if (place && (packing == Packing::slice || !is_placed(copy))) s_.compute_at(copy, *place);
    lay_out(copy, operand, grain);
    schedule_map(s_, Stage(s_, copy), place ? inside() : Setting(), grain);
    packed_.push_back(target_of(*s_.get(copy)));
    if (operand.uses(t_.vector_axis)) streamed_ = packed_.back()->name;
  }

  /// How many panels a register tile reads side by side. Weights that come from memory for one use
  /// come faster as several streams, each of which the hardware fetches ahead.
  int64_t decide_streams(const Operand& operand) {
    const double bytes = operand.footprint(p_.extents);
    if (!operand.uses(t_.vector_axis) || !is_constant(operand.buffer) || p_.is_contraction() ||
        bytes < 4 * real(s_.target().l2_bytes))
      return 1;
    const auto counts = filtered(std::vector<int64_t>{1, 2, 3, 4, 5, 6},
                                 [&](int64_t n) { return t_.vectors % n == 0; });
    const bool is_bound_by_memory = operand.decoding <= 2;
    return s_.decide(stage_.label("streams"), is_bound_by_memory ? counts.back() : 1, counts).value;
  }

  /// Panels of one register tile's width, each with all its terms in the order that they are taken.
  void lay_out(BlockRef copy, const Operand& operand, const Grain& grain) {
    const auto first_term = [&](size_t d) {
      const std::vector<double>& steps = operand.dimensions[d].steps;
      for (size_t axis = p_.rank; axis < steps.size(); ++axis) {
        if (steps[axis] != 0) return axis + 1;
      }
      return size_t{0};
    };
    std::vector<size_t> order;
    for (size_t d = 0; d < operand.dimensions.size(); ++d) {
      if (d != grain.axis) order.push_back(d);
    }
    std::ranges::stable_sort(order, {}, first_term);
    // The panels keep their place among the dimensions that no term moves.
    const size_t outer = std::ranges::count_if(
        order, [&](size_t d) { return first_term(d) == 0 && d < grain.axis; });
    order.push_back(grain.axis);
    s_.permute(copy, order, grain.run, outer, grain.interleaving);
  }

  Interleaving interleaving_of(const Operand& operand) const {
    if (!group_ || !operand.uses(group_->axis)) return {};
    return {static_cast<size_t>(operand.dimension_of(group_->axis)), group_->size};
  }

  /// An operand that is not packed may still need the elements of each group brought together, as
  /// the channels of an image do.
  void interleave(const Operand& operand) {
    const Interleaving interleaving = interleaving_of(operand);
    const size_t rank = operand.dimensions.size();
    if (interleaving.size == 1 || operand.strides[group_->axis] == 1 ||
        contains(packed_, operand.buffer) ||
        !contains(sources_of(*s_.get(stage_.block)), operand.buffer) ||
        p_.points() * operand.bytes < 1.5 * operand.footprint(p_.extents)) {
      return;
    }
    const BlockRef copy = copy_of(operand.buffer);
    std::vector<size_t> order(rank);
    std::iota(order.begin(), order.end(), 0);
    s_.permute(copy, order, 0, 0, interleaving);
    const Grain grain = {rank - 1, 0, interleaving};
    if (setting_.is_nested() && !is_constant(operand.buffer)) {
      if (!is_placed(copy)) s_.compute_at(copy, *setting_.task);
      schedule_map(s_, Stage(s_, copy), inside(), grain);
    } else {
      place_producer(copy, operand, grain);
    }
    packed_.push_back(target_of(*s_.get(copy)));
  }

  /// A copy of what a task itself computes is made where that is ready already.
  bool is_placed(BlockRef copy) {
    return s_.apply("loops", {copy}).as<Value::List>()->size() > s_.get(copy)->axes.size();
  }

  /// In each task if that repeats little of its work, so that it is read while it is in cache.
  void place_producer(BlockRef producer, const Operand& operand, std::optional<Grain> grain = {}) {
    const Buffer& buffer = operand.buffer;
    const double once = operand.footprint(p_.extents);
    const double repeated = operand.footprint(model_.task_extents(t_)) * model_.task_count(t_);
    const double team = 8 * kTeamCycles * (t_.parallel != 0 ? s_.target().threads : 0);
    const bool in_task =
        !tasks_.empty() && !is_constant(buffer) &&
        s_.decide(s_.get(producer)->name + ".in_task", {{1, repeated}, {0, 2.5 * once + team}})
                .value != 0;
    if (in_task) s_.compute_at(producer, tasks_.back());
    schedule_map(s_, Stage(s_, producer), in_task ? inside() : Setting(), grain);
  }

  /// As far in as the results are final: at best on the register tile itself.
  void attach_epilogue(BlockRef epilogue) {
    Loops places;
    if (!tasks_.empty()) places.push_back(tasks_.back());
    // The results of one phase are not adjacent.
    if (slices_.empty() && std::ranges::max(phases_) == 1) append(places, tiles_);
    if (!places.empty()) {
      std::vector<int64_t> depths(places.size());
      std::iota(depths.begin(), depths.end(), 0);
      int64_t preferred = depths.back();
      // Turning a tile, or combining lanes, leaves rows that are too short for an epilogue's
      // vectors.
      if (!is_spatial(t_.vector_axis)) preferred = 0;
      if (model_.needs_transpose(t_)) preferred = std::min(preferred, t_.vectors_outside);
      s_.reverse_compute_at(epilogue,
                            places[s_.decide(stage_.label("epilogue"), preferred, depths).value]);
    }
    schedule_map(s_, Stage(s_, epilogue), places.empty() ? setting_ : inside());
  }

  /// The hardware's own prefetching starts afresh in every page, which a stream from far away
  /// feels.
  void decide_prefetch() {
    if (streamed_.empty() || s_.get(terms_.back())->kind != LoopKind::serial) return;
    const Decided distance = s_.decide(stage_.label("prefetch"), 0, {4, 8, 16, 32, 64});
    if (distance.value > 0) s_.apply("prefetch", {terms_.back(), streamed_, distance.operand()});
  }

  Script& s_;
  const Knowledge& knowledge_;
  PerAxis phases_;
  Stage stage_;
  std::optional<TermGroup> group_;
  const Profile& p_;
  const Setting& setting_;
  Companions companions_;
  TilingModel model_;
  TilingChoice choice_;
  const Tiling& t_;

  // The loops, by their part in the tiling.
  Loops tasks_;
  Loops slices_;
  Loops tiles_;
  Loops terms_;
  std::vector<Buffer> packed_;
  std::string streamed_;  // The packed tensor whose vectors the innermost loop walks through.
};

}  // namespace

void schedule_reduction(Script& script, const Knowledge& knowledge, const Stage& stage,
                        const Setting& setting, const Companions& companions) {
  const bool stays_whole = setting.is_nested() || tensorize_mark(*script.get(stage.block));
  const auto parts = stays_whole ? std::nullopt : factor_into_parts(script, stage);
  if (!parts) {
    ReductionRule(script, knowledge, stage, setting, companions).apply();
    return;
  }
  ReductionRule(script, knowledge, *parts, setting, {.producers = companions.producers}).apply();
  ReductionRule(script, knowledge, Stage(script, stage.block), setting,
                {.epilogue = companions.epilogue})
      .apply();
}

}  // namespace tw
