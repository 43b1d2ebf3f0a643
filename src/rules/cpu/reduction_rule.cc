
#include <algorithm>
#include <numeric>

#include "analysis/blocks.h"
#include "analysis/outline.h"
#include "arith/linear.h"
#include "ir/rewrite.h"
#include "rules/cpu/components.h"
#include "rules/cpu/reduction_steps.h"
#include "rules/cpu/rules.h"
#include "rules/cpu/thin_product.h"
#include "rules/rewrite_tensorize.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// A reduction with fewer results than this for each thread is also cut along its terms.
constexpr double kFewResults = 2;
// An outer axis of the terms that gives so many parts is cut, however many threads there are.
constexpr int64_t kWorthwhileParts = 16;
constexpr int64_t kVectorsAbreast = 3;
// About as much as a core can have on its way from memory.
constexpr int64_t kBytesAhead = 4096;
// The parts of a shorter row end before the hardware has got ahead of them.
constexpr int64_t kLeastStreamedRow = 64 << 10;

/// Makes each part of a long reduction with few results a task of its own. Returns the stage of the
/// partial results, still in one loop for each axis.
std::optional<Stage> factor_into_parts(Script& s, const Knowledge& knowledge, const Stage& stage) {
  const Profile& p = stage.profile;
  const int threads = s.target().threads;
  const size_t longest =
      std::max_element(p.extents.begin() + static_cast<ptrdiff_t>(p.rank), p.extents.end()) -
      p.extents.begin();
  size_t axis = p.rank;
  const int64_t fewest_parts = std::min<int64_t>(4 * threads, kWorthwhileParts);
  while (axis < longest && p.extents[axis] < std::max<int64_t>(fewest_parts, threads)) ++axis;
  const bool is_last = axis + 1 == p.extents.size();
  const double vectors =
      p.rank > 0 && p.reads.size() == 1 && p.reads[0].strides[p.rank - 1] == 1 ? 4 * p.lanes : 1;
  // Components share their loads and their work, so all of them belong in each task.
  const bool is_one_tuple = p.elements() <= kMostComponents &&
                            all_of(std::span(p.extents).first(p.rank), [&](int64_t extent) {
                              return is_component_count(extent, p.lanes);
                            });
  const bool has_few_results = p.elements() / vectors < kFewResults * threads || is_one_tuple;
  // Threads that shared out the results would each go through the whole of an operand.
  const auto is_deep_for = [&](int64_t parts) {
    return p.is_contraction() && all_of(p.reads, [&](const Operand& read) {
             return !knowledge.is_constant(read.buffer) &&
                    read.footprint(p.extents) >= 4 * real(parts) * p.write.footprint(p.extents);
           });
  };
  const bool is_deep = is_deep_for(threads);
  if ((!has_few_results && !is_deep) || p.extents[axis] < (is_last ? 4 * threads : fewest_parts) ||
      !decide_parallel(s, stage, map_cycles(p) / 2) ||
      (!has_few_results && !s.decide_whether(stage.label("split_terms"), true))) {
    return std::nullopt;
  }
  int64_t preferred = has_few_results ? 4 * threads : threads;
  // All tiles of a part read the same terms, which should stay in cache.
  while (preferred < 16 * threads && is_deep_for(8 * preferred) &&
         any_of(
             p.reads,
             [&](const Operand& read) {
               return 8 * read.footprint(p.extents) > real(preferred * s.target().l2_bytes);
             })) {
    preferred *= 2;
  }
  const int64_t parts =
      s.decide(stage.label("parts"), preferred, {threads, 2 * threads, 4 * threads, 16 * threads})
          .value;
  const int64_t length = round_up(ceil_div(p.extents[axis], parts), is_last ? 8 * p.lanes : 1);
  return Stage(s, factor_axis(s, stage, axis, length));
}

/// Numbers the reduction axes as the largest operand that cannot be rearranged lies in memory,
/// whatever order they were written in.
Stage with_terms_in_order(Stage stage, const Knowledge& knowledge) {
  Profile& p = stage.profile;
  const auto weight = [&](const Operand& read) {
    return knowledge.is_constant(read.buffer) ? 0 : read.footprint(p.extents);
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

/// The variables of the loops by which one task repeats a nested stage.
std::vector<Var> repeating_loops(const Script& s, const Site* stage, const Setting& setting) {
  if (setting.repeats == 1) return {};
  std::vector<Var> loops;
  for (const Site* site : loops_around(stage)) {
    loops.push_back(site->loop->var);
    if (setting.task && site->loop->var.same_as(s.get(*setting.task)->var)) loops.clear();
  }
  loops.resize(loops.size() - std::min(loops.size(), stage->block->axes.size()));
  return loops;
}

std::vector<Lifetime> lifetimes_of(const Script& s, const Knowledge& knowledge, const Stage& stage,
                                   const Setting& setting) {
  const Outline outline(s.func());
  const Site* reader = outline.find(s.get(stage.block)->id);
  const std::vector<Var> repeating = repeating_loops(s, reader, setting);
  const auto moves_with_tiles = [&](const Buffer& source) {
    return any_of(reader->block->axes, [&](const Axis& axis) {
      return uses_any(axis.binding, repeating) &&
             all_of(loads_of(*reader->block, source),
                    [&](const Load* read) { return any_uses(read->indices, axis.var); });
    });
  };
  return mapped(stage.profile.reads, [&](const Operand& read) {
    if (knowledge.is_constant(read.buffer)) return Lifetime::constant;
    if (read.buffer->name == knowledge.decoded) return Lifetime::slice;
    const auto is_later = [&](const Site* writer) { return writer > reader; };
    if (any_of(outline.writers(read.buffer), is_later)) return Lifetime::step;
    const auto is_beside = [&](const Site* writer) {
      return common_loop({writer, reader}) != nullptr;
    };
    return any_of(outline.writers(read.buffer), is_beside) || moves_with_tiles(read.buffer)
               ? Lifetime::tile
               : Lifetime::call;
  });
}

/// Whether a loop that it shares with other stages also takes it through its terms.
bool continues_outside(const Script& s, const Stage& stage) {
  const Outline outline(s.func());
  return outline.stages(reduction_start(outline.find(s.get(stage.block)->id))).size() > 1;
}

class ReductionRule {
 public:
  ReductionRule(Script& script, const Knowledge& knowledge, Stage stage, const Setting& setting,
                Companions companions)
      : s_(script),
        phases_(take_one_phase(script, stage)),
        stage_(with_terms_in_order(std::move(stage), knowledge)),
        group_(group_terms(script, stage_)),
        p_(stage_.profile),
        setting_(setting),
        companions_(std::move(companions)),
        model_(p_, script.target(), setting, lifetimes_of(script, knowledge, stage_, setting),
               knowledge.panels),
        choice_(choose_tiling(script, stage_, setting, model_)),
        t_(choice_.tiling),
        continues_outside_(setting.is_nested() && continues_outside(script, stage_)) {}

  void apply() {
    if (model_.needs_transpose(t_)) transpose_result();
    tile();
    const auto task = tasks_.empty() ? std::nullopt : std::optional(tasks_.back());
    const auto slice = slices_.empty() ? task : slices_[0];
    const Packed packed = pack_operands(
        s_, {stage_, model_, t_, setting_, group_, task, slice, inside()}, companions_.producers);
    if (companions_.epilogue) attach_epilogue(*companions_.epilogue);
    if (!prefetch_weights(packed)) decide_prefetch(packed.streamed);
    prefetch_gathered_rows();
    if (t_.parallel != 0 && !tasks_.empty()) s_.parallel(tasks_);
  }

 private:
  bool is_sliced() const {
    return model_.sliced_axis(t_) >= 0 && t_.slice < p_.extents[model_.sliced_axis(t_)];
  }
  Setting inside() const {
    return {setting_.task.value_or(tasks_.empty() ? terms_[0] : tasks_.back())};
  }

  /// The accumulators go to a tensor that is contiguous along their lanes, and the epilogue
  /// transposes it.
  void transpose_result() {
    if (!companions_.epilogue)
      companions_.epilogue = s_.apply<prim::CacheWrite>(stage_.block, 0, "global");
    std::vector<size_t> order = axes_between(0, p_.rank);
    std::rotate(order.begin() + t_.vector_axis, order.begin() + t_.vector_axis + 1, order.end());
    s_.permute(stage_.block, order);
  }

  /// A core gets much more from memory in several streams than in one. A long row of terms is
  /// therefore read at several places at once, each with accumulators of its own.
  int64_t decide_streams() {
    const auto axis = static_cast<size_t>(t_.vector_axis);
    if (model_.is_spatial(t_.vector_axis) || t_.row_axis >= 0 || group_ || phases_[axis] > 1 ||
        setting_.is_nested() || !companions_.producers.empty() ||
        !is_const(s_.get(stage_.loops[axis])->extent, p_.extents[axis])) {
      return 1;
    }
    int64_t operands = 0;
    for (size_t i = 0; i < p_.reads.size(); ++i) {
      const Operand& read = p_.reads[i];
      if (model_.packing_of(t_, i) != Packing::none) return 1;
      if (read.strides[axis] == 1 && p_.extents[axis] * read.bytes >= kLeastStreamedRow &&
          read.footprint(p_.extents) >= 8 * real(s_.target().l2_bytes)) {
        ++operands;
      }
    }
    if (operands == 0 || t_.vectors < 3 || model_.interleaves(t_)) return 1;
    return s_
        .decide(stage_.label("term_streams"),
                operands == 1   ? 4
                : operands == 2 ? 2
                                : 1,
                {1, 2, 4})
        .value;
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
      const int64_t streams = axis == t_.vector_axis ? decide_streams() : 1;
      if (streams > 1) {
        const int64_t each = ceil_div(t_.vectors, streams);
        const int64_t step = each * model_.lanes(t_);
        split({ceil_div(p_.extents[axis], streams * step), each, model_.lanes(t_)});
        rows = {cut[0]};
        cut.erase(cut.begin());
        vectors = {cut[1], cut[2]};
      } else if (axis == t_.vector_axis) {
        std::vector<Decided> sizes = {choice_[&Tiling::vectors], model_.lanes(t_)};
        if (model_.interleaves(t_)) sizes = {1, t_.vectors * model_.lanes(t_)};
        if (model_.is_spatial(axis)) sizes.insert(sizes.begin(), choice_[&Tiling::vector_tiles]);
        split(sizes);
        vectors = {cut.end() - 2, cut.end()};
        if (model_.is_spatial(axis)) vector_tiles = {cut[1]};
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
      if (model_.is_spatial(axis) && cut.size() > 1)
        tile_axes_.push_back({cut[1], static_cast<size_t>(axis)});
      (model_.is_spatial(axis) ? tasks_ : terms_).push_back(cut[0]);
    }
    tasks_ = mapped(model_.task_order(t_), [&](int64_t axis) { return tasks_[axis]; });
    tiles_ = t_.vectors_outside != 0 ? concatenated({phases, vector_tiles, other_tiles})
                                     : concatenated({phases, other_tiles, vector_tiles});
    const Loops unrolled = take_unrolled_terms(s_, stage_, model_, t_, terms_);
    Loops registers = concatenated({rows, {vectors[0]}});
    const Loops innermost = group_ ? instruction_loops(registers, vectors[1]) : Loops{vectors[1]};

    s_.reorder(concatenated({tasks_, slices_, tiles_, terms_, unrolled, registers, innermost}));
    for (const LoopRef loop : concatenated({unrolled, registers})) s_.unroll(loop);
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
    if (p_.tile_registers > 0) orient_tiles(s_, stage_.block, {rows[1], columns[1], group_->loop});
    return {group_->loop, rows[1], columns[1]};
  }

  /// As far in as the results are final: at best on the register tile itself.
  void attach_epilogue(BlockRef epilogue) {
    if (continues_outside_) {
      const Stage whole(s_, epilogue);
      schedule_map(s_, whole,
                   s_.loops(epilogue).size() > whole.loops.size() ? setting_ : Setting());
      return;
    }
    Loops places;
    if (!tasks_.empty()) places.push_back(tasks_.back());
    // The results of one phase are not adjacent.
    if (slices_.empty() && std::ranges::max(phases_) == 1) append(places, tiles_);
    if (!places.empty()) {
      std::vector<int64_t> depths(places.size());
      std::iota(depths.begin(), depths.end(), 0);
      int64_t preferred = depths.back();
      // Transposing a tile, or combining lanes, leaves rows that are too short for an epilogue's
      // vectors.
      if (!model_.is_spatial(t_.vector_axis)) preferred = 0;
      if (model_.needs_transpose(t_)) preferred = std::min(preferred, t_.vectors_outside);
      // The instructions of a long formula wait for one another, unless it takes several vectors
      // side by side.
      if (preferred > 0 && preferred == depths.back() && t_.vectors_outside == 0 &&
          t_.vectors < kVectorsAbreast && Stage(s_, epilogue).profile.operations >= kLongFormula)
        --preferred;
      s_.reverse_compute_at(epilogue,
                            places[s_.decide(stage_.label("epilogue"), preferred, depths).value]);
    }
    schedule_map(s_, Stage(s_, epilogue), places.empty() ? setting_ : inside());
  }

  /// In a model, weights come from memory, and the first tile that uses a panel would wait for all
  /// of it. A search, which finds them in cache, could not tell, so none is
  /// asked.
  bool prefetch_weights(const Packed& packed) {
    for (const auto& [read, name] : packed.weights) {
      const Operand& weights = p_.reads[read];
      if (!model_.is_prefetched(read)) continue;
      for (const LoopRef loop : tiles_) {
        const auto axis = std::ranges::find(tile_axes_, loop, &TileLoop::loop);
        if (axis == tile_axes_.end() || weights.uses(axis->axis) ||
            is_const(s_.get(loop)->extent, 1))
          continue;
        s_.apply<prim::PrefetchFollowing>(loop, name);
        return true;
      }
    }
    return false;
  }

  /// The hardware's own prefetching starts afresh in every page, which a stream from far away
  /// feels.
  void decide_prefetch(const std::string& streamed) {
    if (streamed.empty() || s_.get(terms_.back())->kind != LoopKind::serial) return;
    const Decided distance = s_.decide(stage_.label("prefetch"), 0, {4, 8, 16, 32, 64});
    if (distance.value > 0)
      s_.apply<prim::PrefetchAhead>(terms_.back(), streamed, distance.operand());
  }

  /// No hardware can tell which row of a table comes next, but the subscripts that are read ahead
  /// can.
  void prefetch_gathered_rows() {
    const Ref<Block> block = s_.get(stage_.block);
    const Ref<For> loop = s_.get(terms_.back());
    const auto axis = std::ranges::find_if(
        block->axes, [&](const Axis& own) { return uses(own.binding, loop->var); });
    if (axis == block->axes.end() || loop->kind != LoopKind::serial) return;
    const int64_t step = std::max<int64_t>(Linear(axis->binding).factor_of(loop->var), 1);
    const int64_t terms =
        std::max<int64_t>(kBytesAhead / (t_.vectors * s_.target().vector_bytes), 1);
    for (const Buffer& source : sources_of(*block)) {
      const auto is_picked = [&](const Load* read) {
        return any_of(read->indices,
                      [&](const Expr& e) { return has_node<Load>(e) && uses(e, axis->var); });
      };
      // Within a page of rows, the hardware keeps up.
      const auto jumps = [&](const Operand::Dimension& d) {
        return d.is_gathered && contains(std::span(d.steps).subspan(p_.rank), 1);
      };
      const auto read = std::ranges::find(p_.reads, source, &Operand::buffer);
      if (read == p_.reads.end() || read->strides[t_.vector_axis] != 1 ||
          !model_.is_spatial(t_.vector_axis) || !any_of(loads_of(*block, source), is_picked) ||
          !any_of(read->dimensions, jumps) ||
          read->region(p_.extents) < 2 * real(s_.target().l2_bytes)) {
        continue;
      }
      const Decided distance =
          s_.decide(stage_.label(source->name + ".prefetch"),
                    ceil_div(std::min<int64_t>(terms, 16), step), {0, 1, 2, 4, 8, 16, 32});
      if (distance.value > 0)
        s_.apply<prim::PrefetchAhead>(terms_.back(), source->name, distance.operand());
    }
  }

  Script& s_;
  PerAxis phases_;
  Stage stage_;
  std::optional<TermGroup> group_;
  const Profile& p_;
  const Setting& setting_;
  Companions companions_;
  TilingModel model_;
  TilingChoice choice_;
  const Tiling& t_;
  bool continues_outside_;

  // The loops, by their part in the tiling.
  Loops tasks_;
  Loops slices_;
  Loops tiles_;
  Loops terms_;
  struct TileLoop {
    LoopRef loop;
    size_t axis;
  };
  std::vector<TileLoop> tile_axes_;
};

}  // namespace

void schedule_reduction(Script& script, const Knowledge& knowledge, const Stage& stage,
                        const Setting& setting, const Companions& companions) {
  const auto thin =
      as_thin_product(knowledge, script.func(), *script.get(stage.block), stage.profile);
  if (thin && script.decide_whether(stage.label("thin"), true)) {
    for (const BlockRef producer : companions.producers)
      schedule_map(script, Stage(script, producer), setting);
    if (schedule_thin_product(script, stage, *thin, setting)) {
      ReductionRule(script, knowledge, Stage(script, stage.block), setting, {companions.epilogue})
          .apply();
    } else if (companions.epilogue) {
      schedule_map(script, Stage(script, *companions.epilogue), setting);
    }
    return;
  }
  if (const auto row = take_ragged_rows(script, stage, setting)) {
    // A producer would be computed again for each row.
    Companions fused = {row->stage ? companions.epilogue : std::nullopt};
    if (!row->has_rows) fused.producers = companions.producers;
    for (const BlockRef producer : row->has_rows ? companions.producers : std::vector<BlockRef>()) {
      schedule_map(script, Stage(script, producer), setting);
    }
    if (row->stage) ReductionRule(script, knowledge, *row->stage, row->setting, fused).apply();
    if (!row->stage && companions.epilogue)
      schedule_map(script, Stage(script, *companions.epilogue), setting);
    return;
  }
  if (Stage joined = stage; join_components(script, joined)) {
    ReductionRule(script, knowledge, joined, setting, {}).apply();
    for (const BlockRef producer : companions.producers)
      schedule_map(script, Stage(script, producer), setting);
    if (companions.epilogue) schedule_map(script, Stage(script, *companions.epilogue), setting);
    return;
  }
  const bool stays_whole = setting.is_nested() || tensorize_mark(*script.get(stage.block));
  const auto parts = stays_whole ? std::nullopt : factor_into_parts(script, knowledge, stage);
  if (!parts) {
    ReductionRule(script, knowledge, stage, setting, companions).apply();
    return;
  }
  ReductionRule(script, knowledge, *parts, setting, {.producers = companions.producers}).apply();
  ReductionRule(script, knowledge, Stage(script, stage.block), setting,
                {.epilogue = companions.epilogue})
      .apply();
}

void schedule_stage(Script& script, const Knowledge& knowledge, const Stage& stage,
                    const Setting& setting) {
  stage.profile.reduces() ? schedule_reduction(script, knowledge, stage, setting)
                          : schedule_map(script, stage, setting);
}

}  // namespace tw
