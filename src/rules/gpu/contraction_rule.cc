#include <algorithm>
#include <cmath>

#include "analysis/blocks.h"
#include "rules/gpu/rules.h"
#include "rules/gpu/steps.h"
#include "rules/rewrite_tensorize.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// A producer of more instructions is not worth repeating in each block that reads it.
constexpr double kCheapProducer = 12;
// A slice is unrolled up to this many terms of a thread, which the instruction cache still holds.
constexpr int64_t kMostUnrolledTerms = 1200;
constexpr int64_t kNodesOfPlainTerm = 16;
// Blocks that run at the same time cover this many lines of tiles, and so share more operands.
constexpr int64_t kLinesOfBlocks = 8;

/// Whether a read is worth a copy in shared memory, and a tile of it is a small box.
bool can_stage(const Profile& p, const Operand& read) {
  return p.is_reduced(read) && read.has_boxes();
}

class ContractionRule {
 public:
  ContractionRule(Script& script, const Stage& stage, const Companions& companions,
                  std::optional<MatrixUse> matrix)
      : s_(script),
        stage_(stage),
        p_(stage.profile),
        companions_(companions),
        matrix_(std::move(matrix)),
        staged_(mapped(p_.reads, [&](const Operand& read) { return can_stage(p_, read); })),
        model_(p_, device(script), staged_, matrix_) {}

  std::optional<BlockRef> apply(bool may_part) {
    candidates_ = model_.candidates(
        may_part && extent_of(s_, stage_.loops[model_.longest_axis()]) != kMaxExtent);
    if (candidates_.empty()) throw ScheduleError("no tile fits the device: " + stage_.name);
    if (const int64_t parts = decide("parts", &Tile::parts).value; parts > 1) {
      const size_t axis = model_.longest_axis();
      return factor_axis(s_, stage_, axis, p_.extents[axis] / parts);
    }
    choose_tile();
    if (matrix_) {
      tile_for_warps();
    } else {
      tile_for_threads();
    }
    return std::nullopt;
  }

 private:
  using Copies = std::vector<std::pair<const Operand*, BlockRef>>;

  /// A worker's loops in one nest, by their part in the tiling.
  struct Nest {
    Loops workers;
    Loops items;
  };

  template <class Property>
  Decided decide(const std::string& name, const Property& property) {
    return s_.decide_among(stage_.label(name), candidates_, property);
  }

  void choose_tile() {
    threads_ = decide("threads", [&](const Tile& t) { return model_.threads(t); });
    for (size_t axis = p_.rank; axis-- > 0;) {
      decide(fmt::format("items{}", axis), [&](const Tile& t) { return t.items[axis]; });
      decide(fmt::format("workers{}", axis), [&](const Tile& t) { return t.workers[axis]; });
    }
    // Every shape can have any slices that fit, whichever the descent met it with.
    candidates_ = model_.with_other_slices(candidates_.front().tile);
    decide("depth", &Tile::depth);
    stages_ = decide("stages", &Tile::stages);
    tile_ = candidates_.front().tile;
    extents_ = model_.extents(tile_);
  }

  /// Splits off the loops over blocks and over slices, and leaves the tile's own in `inner_`.
  void cut_tiles() {
    Loops outer;
    for (size_t axis = 0; axis < extents_.size(); ++axis) {
      const Loops cut = s_.split(stage_.loops[axis], {extents_[axis]});
      (axis < p_.rank ? outer : slices_).push_back(cut[0]);
      inner_.push_back(cut[1]);
    }
    grid_ = rasterized(outer);
    blocks_ = grid_.back();
  }

  /// The loops of the grid, from its slowest axis. Blocks start in the order of x, then y, then z.
  /// So one group of lines of tiles is crossed at a time, whose operands stay in the second cache.
  Loops rasterized(Loops tiles) {
    const auto count = [&](LoopRef loop) { return extent_of(s_, loop); };
    const auto in_order = [&] { s_.reorder(concatenated({tiles, slices_, inner_})); };
    const bool is_plane =
        tiles.size() >= 2 && count(tiles.back()) > 1 && count(tiles.end()[-2]) > 1;
    if (is_plane && s_.decide_whether(stage_.label("rows_first"), false))
      std::swap(tiles.back(), tiles.end()[-2]);
    // Only x has room for any number of blocks.
    if (!is_plane || !s_.func().sizes.empty()) {
      in_order();
      return {s_.fuse(tiles)};
    }
    const LoopRef across = tiles.back();
    const int64_t lines = count(tiles.end()[-2]);
    const auto groups =
        filtered(powers_of_two(1, 2 * kLinesOfBlocks), [&](int64_t n) { return lines % n == 0; });
    const bool pays = count(across) > 2 * kLinesOfBlocks && contains(groups, kLinesOfBlocks);
    const LoopRef group = s_.take_inner(
        tiles.end()[-2], s_.decide(stage_.label("group"), pays ? kLinesOfBlocks : 1, groups));
    tiles.push_back(group);
    in_order();
    tiles.resize(tiles.size() - 2);
    return {s_.fuse(tiles), across, group};
  }

  void bind_grid() {
    for (size_t i = 0; i < grid_.size(); ++i)
      bind(s_, grid_[i], kGridAxes.at(grid_.size() - 1 - i));
  }

  /// Deals a tile out to threads. `loops` has the loop of each spatial axis, if it has one.
  Nest deal_out(const std::vector<std::optional<LoopRef>>& loops) {
    Nest nest;
    Loops runs;
    std::vector<size_t> axes =
        filtered(axes_between(0, p_.rank), [&](size_t axis) { return loops[axis].has_value(); });
    for (const size_t axis : axes) {
      const Loops cut =
          s_.split(loops[axis].value(), {tile_.workers[axis], model_.run(tile_, axis)});
      nest.items.push_back(cut[0]);
      runs.push_back(cut[2]);
      if (tile_.workers[axis] > 1 || axis == model_.column_axis()) {
        nest.workers.push_back(cut[1]);
      } else {
        nest.items.push_back(cut[1]);
      }
    }
    append(nest.items, runs);
    // A warp covers 4 x 8 threads, and neighbours share a row or a column in pairs: shared memory
    // then serves half a warp's 16-byte loads at once.
    Loops& workers = nest.workers;
    if (workers.size() >= 2 && extent_of(s_, workers.back()) % 8 == 0 &&
        extent_of(s_, workers.end()[-2]) % 4 == 0) {
      const Loops columns = s_.split(workers.back(), {8});
      const Loops rows = s_.split(workers.end()[-2], {2, 2});
      workers.resize(workers.size() - 2);
      append(workers, Loops{rows[0], columns[0], rows[1], columns[1], rows[2]});
    }
    return nest;
  }

  void unroll_items(const Nest& nest) {
    const auto items = filtered(nest.items, [&](LoopRef loop) { return extent_of(s_, loop) > 1; });
    const bool has_vector = model_.run(tile_, model_.column_axis()) > 1;
    for (const LoopRef loop : items) {
      if (has_vector && loop == items.back()) {
        vectorize(s_, loop);
      } else {
        s_.unroll(loop);
      }
    }
  }

  void tile_for_threads() {
    cut_tiles();
    const Loops terms(inner_.begin() + static_cast<ptrdiff_t>(p_.rank), inner_.end());
    if (companions_.epilogue) s_.reverse_compute_at(*companions_.epilogue, blocks_);
    Nest nest = deal_out({inner_.begin(), inner_.begin() + static_cast<ptrdiff_t>(p_.rank)});
    s_.reorder(concatenated({nest.workers, slices_, terms, nest.items}));
    const LoopRef slices = s_.fuse(slices_);
    bind_grid();
    bind(s_, s_.fuse(nest.workers), ThreadAxis::thread_x);
    for (const auto& [read, copy] : copy_operands()) {
      fetch(copy, *read, slices);
      for (size_t d = 0; d < read->dimensions.size(); ++d) {
        if (model_.is_padded(tile_, *read, d)) pad_rows(s_, copy, d);
      }
      pipeline(copy, slices);
    }
    int64_t copies = kMostUnrolledTerms;
    for (const int64_t items : tile_.items) copies /= items;
    const int64_t nodes = node_count(store_of(*s_.get(stage_.block)).value);
    const int64_t size =
        std::max({static_cast<int64_t>(p_.combining()), nodes / kNodesOfPlainTerm, int64_t{1}});
    unroll_terms(terms, std::max<int64_t>(copies / size, 1));
    unroll_items(nest);
    if (companions_.epilogue) deal_out_epilogue(Stage(s_, *companions_.epilogue));
  }

  void unroll_terms(const Loops& terms, int64_t copies) {
    const auto longer = filtered(terms, [&](LoopRef loop) { return extent_of(s_, loop) > 1; });
    if (!longer.empty() && extent_of(s_, longer.back()) > copies) {
      s_.unroll(s_.split(longer.back(), {power_of_two_above(real(copies + 1)) / 2})[1]);
    } else {
      unroll_innermost(s_, longer, copies);
    }
  }

  /// The same threads take the same elements as in the sum, which so stays in their registers.
  void deal_out_epilogue(const Stage& epilogue) {
    const Operand& sum =
        *std::ranges::find(epilogue.profile.reads, p_.write.buffer, &Operand::buffer);
    std::vector<std::optional<LoopRef>> loops;
    Loops order = epilogue.loops;
    for (const Operand::Dimension& dimension : sum.dimensions) {
      loops.emplace_back();
      if (dimension.bare_axis < 0) continue;
      loops.back() = epilogue.loops[dimension.bare_axis];
      std::erase(order, loops.back());
    }
    const Nest nest = deal_out(loops);
    s_.reorder(concatenated({order, nest.workers, nest.items}));
    bind(s_, s_.fuse(nest.workers), ThreadAxis::thread_x);
    unroll_items(nest);
  }

  void tile_for_warps() {
    const MatrixUse& matrix = matrix_.value();
    const BlockRef epilogue = companions_.epilogue
                                  ? *companions_.epilogue
                                  : s_.apply<prim::CacheWrite>(stage_.block, 0, "global");
    const std::optional<BlockRef> leaving = stage_results(epilogue);
    const Copies copies = copy_operands();
    cut_tiles();
    Loops units;
    Loops warps;
    Loops fragments;
    Loops instruction;
    std::optional<LoopRef> steps;
    for (size_t axis = 0; axis < inner_.size(); ++axis) {
      const int64_t extent = matrix.extent_along(axis);
      if (extent == 1) {
        units.push_back(inner_[axis]);
        continue;
      }
      const Loops cut = axis < p_.rank
                            ? s_.split(inner_[axis], {tile_.items[axis] / extent, extent})
                            : s_.split(inner_[axis], {extent});
      instruction.push_back(cut.back());
      if (axis < p_.rank) {
        warps.push_back(cut[0]);
        fragments.push_back(cut[1]);
      } else {
        steps = cut[0];
      }
    }
    // A warpgroup's instructions along the columns become one.
    if (matrix.is_for_warpgroups() && matrix.axes[0] > matrix.axes[1])
      std::swap(fragments[0], fragments[1]);
    s_.reorder(concatenated({warps, slices_, {steps.value()}, units, fragments, instruction}));
    const LoopRef slices = s_.fuse(slices_);
    const LoopRef warp = s_.fuse(warps);
    s_.reverse_compute_at(epilogue, warp);
    if (leaving) s_.reverse_compute_at(*leaving, blocks_);
    s_.apply<prim::SetScope>(stage_.block, 0, "warp");
    bind_grid();
    bind(s_, warp, ThreadAxis::thread_y);
    for (const auto& [read, copy] : copies) {
      const std::string name = target_of(*s_.get(copy))->name;
      if (!matrix.is_for_warpgroups())
        s_.compute_at(s_.apply<prim::CacheRead>(stage_.block, name, "warp"), *steps);
      fetch(copy, *read, slices);
      s_.apply<prim::SwizzleRows>(copy);
      pipeline(copy, slices);
    }
    for (const LoopRef loop : {*steps, fragments[0], fragments[1]}) s_.unroll(loop);
    s_.apply<prim::Annotate>(stage_.block, kTensorizeMark, matrix.intrinsic->name);
    if (!leaving) return;
    const Stage copy(s_, *leaving);
    const auto longer = copy.profile.long_axes(axes_between(0, copy.loops.size()));
    if (longer.size() > 1) pad_rows(s_, epilogue, longer.end()[-2]);
    share_out(copy, axes_between(0, copy.loops.size()), copy.profile.reads[0].buffer);
  }

  /// A lane holds only two neighbouring results, but through shared memory it can store whole
  /// vectors. Returns the block that does.
  std::optional<BlockRef> stage_results(BlockRef epilogue) {
    const Buffer target = target_of(*s_.get(epilogue));
    const int64_t bytes = size_of(target->dtype);
    const double tile_bytes = volume(std::span(extents_).first(p_.rank)) * real(bytes);
    const bool has_vectors =
        !target->shape.empty() &&
        as_int(target->shape.back()).value_or(1) * bytes % kGpuVectorBytes == 0;
    if (!has_vectors ||
        1.25 * tile_bytes > real(device(s_).shared_bytes) - model_.held_bytes(tile_) ||
        !s_.decide_whether(stage_.label("staged_results"), bytes < 4))
      return std::nullopt;
    return s_.apply<prim::CacheWrite>(epilogue, 0, "shared");
  }

  /// Whether the instruction's tiles of a read start at multiples of their size in its tensor.
  bool lies_in_fragments(const Operand& read) const {
    return all_of(read.dimensions, [&](const Operand::Dimension& dimension) {
      const auto moves = [&](size_t axis) { return dimension.steps[axis] != 0; };
      if (dimension.bare_axis >= 0 || !any_of(matrix_->axes, moves)) return true;
      // The parts of a reduction lie so.
      return std::ranges::count(dimension.steps, 1) == 1 && std::ranges::max(dimension.steps) > 1 &&
             all_of(axes_between(0, dimension.steps.size()), [&](size_t axis) {
               const double step = dimension.steps[axis];
               return contains(matrix_->axes, axis) ? step <= 1 : std::fmod(step, 32) == 0;
             });
    });
  }

  /// A copy in shared memory for each staged read. For tensor cores, that of a window repeats its
  /// elements.
  Copies copy_operands() {
    Copies copies;
    std::vector<Buffer> passed;
    for (size_t i = 0; i < p_.reads.size(); ++i) {
      const Operand& read = p_.reads[i];
      const std::string& name = read.buffer->name;
      if (!staged_[i]) {
        passed.push_back(read.buffer);
      } else if (matrix_ && !lies_in_fragments(read)) {
        copies.emplace_back(&read, s_.apply<prim::Reindex>(stage_.block, name));
        s_.apply<prim::SetScope>(copies.back().second, 0, "shared");
      } else {
        const int64_t access = std::ranges::count(passed, read.buffer);
        copies.emplace_back(
            &read, s_.apply<prim::CacheRead>(stage_.block, name, "shared", std::nullopt, access));
      }
    }
    return copies;
  }

  /// All threads of the block bring in one slice of a tensor, in the order that it lies in memory.
  void fetch(BlockRef copy, const Operand& read, LoopRef slices) {
    for (const BlockRef producer : companions_.producers) absorb(producer, read.buffer);
    s_.compute_at(copy, slices);
    const Stage stage(s_, copy);
    share_out(stage, matrix_ ? in_source_order(stage) : axes_between(0, stage.loops.size()),
              stage.profile.write.buffer);
  }

  void share_out(const Stage& copy, const std::vector<size_t>& axes, const Buffer& shared) {
    const int64_t lanes = matrix_ ? matrix_->lanes() : 0;
    copy_tile(s_, copy, axes, shared, matrix_ ? Decided(lanes) : threads_,
              matrix_ ? threads_.value / lanes : 0);
  }

  void absorb(BlockRef producer, const Buffer& source) {
    if (contains(absorbed_, producer)) return;
    const Ref<Block> block = s_.get(producer);
    if (target_of(*block) != source) return;
    const Profile p = profile_of(s_.func(), *block, s_.target());
    Expr value = store_of(*block).value;
    while (const auto* choice = value.as<Select>()) value = Expr(choice->if_true);
    const bool is_cheap = value.as<Load>() != nullptr || p.operations <= kCheapProducer;
    if (!s_.decide_whether(block->name + ".in_fetch", is_cheap)) return;
    s_.apply<prim::ComputeInline>(producer);
    absorbed_.push_back(producer);
  }

  void pipeline(BlockRef copy, LoopRef slices) {
    if (stages_.value > 1 && extent_of(s_, slices) > 1)
      s_.apply<prim::PipelineFetch>(copy, stages_.operand());
  }

  Script& s_;
  const Stage& stage_;
  const Profile& p_;
  const Companions& companions_;
  std::optional<MatrixUse> matrix_;
  std::vector<bool> staged_;
  TileModel model_;

  std::vector<PricedTile> candidates_;  // Those that agree with the decisions, the cheapest first.
  Tile tile_;
  PerAxis extents_;
  Decided threads_ = 1;
  Decided stages_ = 1;
  Loops grid_;
  LoopRef blocks_;  // The innermost of those.
  Loops slices_;
  Loops inner_;
  std::vector<BlockRef> absorbed_;
};

/// The instruction of warps, or of warpgroups where the device has its own and that is cheaper.
std::optional<MatrixUse> choose_matrix(Script& s, const Stage& stage, bool may_part) {
  const std::array uses = {match_matrix(s, stage, kWarpLanes),
                           match_matrix(s, stage, kWarpgroupLanes)};
  if (!uses[0] || !uses[1] || !device(s).has_warpgroups()) return uses[0];
  std::vector<Option> options;
  for (const int64_t which : {0, 1}) {
    const auto tiles =
        TileModel(stage.profile, device(s), {true, true}, uses.at(which)).candidates(may_part);
    if (!tiles.empty()) options.push_back({which, tiles[0].cycles});
  }
  return options.empty() ? uses[0] : uses.at(s.decide(stage.label("warpgroups"), options).value);
}

}  // namespace

std::optional<BlockRef> schedule_contraction(Script& s, const Stage& stage,
                                             const Companions& companions, Ambition ambition,
                                             bool may_part) {
  const Profile& p = stage.profile;
  std::optional<MatrixUse> matrix;
  if (ambition == Ambition::full &&
      all_of(p.reads, [&](const Operand& read) { return can_stage(p, read); }))
    matrix = choose_matrix(s, stage, may_part);
  return ContractionRule(s, stage, companions, matrix).apply(may_part);
}

}  // namespace tw::gpu
