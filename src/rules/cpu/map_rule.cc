#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/edges.h"
#include "analysis/find.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "rules/cpu/components.h"
#include "rules/cpu/rules.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// A task of about this many elements is long beside the cost of claiming it.
constexpr int64_t kTaskElements = 4096;
// A nested stage of up to this many instructions is unrolled whole, so its tile stays in registers.
constexpr double kUnrolledInstructions = 96;
// Of a square that is transposed by shuffles.
constexpr int64_t kLongestSide = 16;
// Addresses that are multiples of this apart fall in few of a cache's sets.
constexpr int64_t kAliasingBytes = 1024;
// In a row of fewer vectors, the tiles at its ends take a good part of the time.
constexpr int64_t kEdgedRow = 64;

// This many rows of a window are computed together, if that saves each this many loads.
constexpr int64_t kWindowRows = 4;
constexpr int64_t kLeastSharedLoads = 3;

class MapRule {
 public:
  MapRule(Script& script, const Stage& stage, const Setting& setting,
          std::optional<Contiguity> stored)
      : s_(script),
        stage_(stage),
        p_(stage.profile),
        setting_(setting),
        loops_(stage.loops),
        run_(stored ? stored->run : 0),
        interleaving_(stored ? stored->interleaving : Interleaving()) {
    for (size_t axis = 0; axis < p_.rank; ++axis) {
      if (!contains(p_.selectors, axis)) free_.push_back(axis);
    }
    const auto longer = p_.long_axes(free_);
    if (!longer.empty()) along_ = longer.back();
    if (stored && contains(free_, stored->axis)) along_ = stored->axis;
    if (stored || !along_) return;
    // A tensor in planes is contiguous along an earlier axis.
    const auto contiguous =
        std::ranges::find(longer, 1, [&](size_t axis) { return p_.write.strides[axis]; });
    if (p_.components.empty() && contiguous != longer.end()) along_ = *contiguous;
    choose_lanes();
  }

  void apply() {
    for (const size_t axis : p_.selectors) {
      if (form_ != LaneForm::apart || !contains(p_.components, axis))
        unroll_innermost(loops_[axis]);
    }
    for (const size_t axis : p_.components) {
      if (form_ == LaneForm::apart) unroll_innermost(loops_[axis]);
    }
    if (!along_) return;
    parallel_ = !setting_.is_nested() && decide_parallel(s_, stage_, map_cycles(p_));
    const auto across = form_ == LaneForm::across ? crossing_axis() : std::nullopt;
    if (!across && form_ == LaneForm::across && run_ == 0) separate_phases();
    if (!across && run_ == 0 && innermost_.empty()) share_window_rows();
    // The rows of a square are unrolled already.
    if (interleaving_.size > 1 && across != interleaving_.dimension &&
        along_ != interleaving_.dimension && contains(free_, interleaving_.dimension)) {
      unroll_innermost(s_.take_inner(loops_[interleaving_.dimension], interleaving_.size));
    }
    const Loops tasks = across                      ? tile_squares(*across)
                        : form_ == LaneForm::joined ? tile_joined_rows()
                                                    : tile_rows();
    if (parallel_) s_.parallel(tasks);
    if (!setting_.is_nested() && run_ == 0) decide_streaming(s_, stage_, stage_.profile);
  }

 private:
  void choose_lanes() {
    const auto is_free = [&](size_t axis) { return contains(free_, axis); };
    if (!any_of(p_.long_axes(p_.components), is_free) || !is_free(p_.components.front() - 1) ||
        !all_of(p_.components, [&](size_t axis) { return s_.is_fixed(loops_[axis]); }) ||
        (p_.selectors.empty() && contains(joined_axes(), p_.components.front() - 1) &&
         p_.invariant[*along_] == 0)) {
      return;
    }
    form_ = static_cast<LaneForm>(s_.decide(stage_.label("lanes"), lane_forms(p_)).value);
    if (form_ == LaneForm::across) return;
    along_ = p_.components.front() - 1;
    std::erase_if(free_, [&](size_t axis) { return axis > *along_; });
  }

  /// Where a choice repeats along the lanes, as in upsampling, each phase gets a vector of its own.
  /// So it does where a subscript repeats out of step with the vectors.
  void separate_phases() {
    const Ref<Block> block = s_.get(stage_.block);
    const Var& var = block->axes[*along_].var;
    const int64_t period = period_of(store_of(*block).value, var);
    const bool chooses = any_node<Select>(
        block, [&](const Select& choice) { return period_of(choice.condition, var) > 1; });
    // They lie apart in a tensor that has a dimension for them.
    const bool lie_apart = any_of(p_.reads, [&](const Operand& read) {
      return std::ranges::count_if(
                 read.dimensions,
                 [&](const Operand::Dimension& d) { return d.steps[*along_] != 0; }) > 1 &&
             read.strides[*along_] != 1;
    });
    if (period == 1 || (!chooses && !lie_apart && p_.lanes % period == 0) ||
        2 * p_.extents[*along_] < period * p_.lanes) {
      return;
    }
    unroll_innermost(s_.take_inner(loops_[*along_], period));
    p_.extents[*along_] = ceil_div(p_.extents[*along_], period);
  }

  /// Under a tall window, several rows are computed together, since they load much the same.
  void share_window_rows() {
    const auto before = p_.long_axes(filtered(free_, [&](size_t axis) { return axis < *along_; }));
    const auto reads = std::ssize(p_.reads);
    if (before.empty() || reads < kLeastSharedLoads || p_.extents[before.back()] < kWindowRows ||
        p_.extents[*along_] < 4 * p_.lanes) {
      return;
    }
    const Ref<Block> block = s_.get(stage_.block);
    const Edges edges(s_.func(), *block);
    const Var& row = block->axes[before.back()].var;
    std::set<Expr, ExprOrder> loads;
    for (const Load* read : loads_of(*block)) {
      if (!any_uses(read->indices, block->axes[*along_].var)) continue;
      const Expr inside =
          load(read->buffer,
               mapped(read->indices, [&](const Expr& e) { return edges.interior_of(e).value; }));
      for (int64_t step = 0; step < kWindowRows; ++step)
        loads.insert(simplify(substitute(inside, {{row, row + step}})));
    }
    const auto vectors =
        std::ranges::count_if(p_.reads, [&](const Operand& read) { return read.uses(*along_); });
    if (vectors * kWindowRows - std::ssize(loads) < kLeastSharedLoads * kWindowRows) return;
    // What the rows share has to wait in registers.
    const int registers = s_.target().vector_registers;
    const bool fits = 3 * vectors <= 2 * registers && p_.operations <= registers;
    const Decided rows =
        s_.decide(stage_.label("rows"), fits ? kWindowRows : 1, {1, 2, 3, kWindowRows});
    if (rows.value != 1) unroll_innermost(s_.take_inner(loops_[before.back()], rows));
  }

  void unroll_innermost(LoopRef loop) {
    s_.unroll(loop);
    innermost_.push_back(loop);
  }

  int64_t lanes() const {
    const int64_t width = run_ > 0 ? run_ : p_.extents[*along_];
    if (run_ > 0 && run_ % p_.lanes != 0) return run_;
    return std::min<int64_t>(p_.lanes, std::bit_ceil(static_cast<uint64_t>(width)));
  }

  Loops loops_except(const std::vector<size_t>& taken) const {
    return picked(loops_, filtered(free_, [&](size_t axis) { return !contains(taken, axis); }));
  }

  /// The axis along which a read is contiguous, if it is far from so along the vectors.
  std::optional<size_t> crossing_axis() const {
    for (const Operand& read : p_.reads) {
      const int64_t stride = std::abs(read.strides[*along_]);
      if (stride <= kShuffledStride || stride == Operand::kIrregular || lanes() < 4 ||
          (run_ > 0 && lanes() > kLongestSide))
        continue;
      for (const size_t axis : free_) {
        if (read.strides[axis] == 1 && p_.extents[axis] >= 4) return axis;
      }
    }
    return std::nullopt;
  }

  /// Beyond the caches, rows that cannot be streamed in whole lines are best written in long runs,
  /// which the hardware fetches ahead. The lines that a run reads must then wait in cache for the
  /// next, and do not if they share few sets.
  bool suits_long_runs(size_t across) const {
    const auto shares_sets = [&](const Operand& read) {
      return read.strides[across] == 1 && read.strides[*along_] != 0 &&
             read.strides[*along_] * read.bytes % kAliasingBytes == 0;
    };
    return p_.lanes >= 8 && p_.extents[*along_] * p_.write.bytes % s_.target().cache_line != 0 &&
           4 * p_.write.footprint(p_.extents) >= real(s_.target().team_l3_bytes()) &&
           p_.extents[*along_] >= 32 * kLongestSide && !any_of(p_.reads, shares_sets);
  }

  Loops tile_squares(size_t across) {
    const int64_t side = std::min<int64_t>(p_.lanes, kLongestSide);
    const auto squares = [&](std::string_view decision, size_t axis, int64_t tile,
                             int64_t preferred) -> Decided {
      const int64_t count = ceil_div(p_.extents[axis], tile);
      if (setting_.is_nested()) return count;
      return s_.decide(stage_.label(decision), std::min(preferred, count),
                       filtered(std::vector<int64_t>{1, 2, 4, 8, 16, 32, 64},
                                [&](int64_t n) { return n < count; }));
    };
    // Squares side by side fill the cache lines that they write.
    const int64_t width = std::min(lanes(), side);
    const int64_t line = s_.target().cache_line / (s_.target().vector_bytes / p_.lanes);
    const int64_t abreast =
        run_ > 0 ? run_ / width
                 : std::min(ceil_div(line, side), ceil_div(p_.extents[*along_], side));
    const Loops rows = s_.split(loops_[across], {squares("rows", across, side, 8), side});
    const bool follows_rows = !setting_.is_nested() && run_ == 0 && suits_long_runs(across) &&
                              s_.decide_whether(stage_.label("long_runs"), true);
    const Decided groups =
        run_ > 0 ? Decided(1) : squares("columns", *along_, abreast * width, follows_rows ? 32 : 4);
    const Loops columns = s_.split(loops_[*along_], {groups, abreast, width});
    Loops tasks = concatenated({loops_except({across, *along_}), {columns[0], rows[0]}});
    const Loops tiles = follows_rows ? Loops{rows[1], columns[1]} : Loops{columns[1], rows[1]};
    s_.reorder(concatenated({tasks, tiles, {columns[2]}, innermost_, {rows[2], columns[3]}}));
    s_.unroll(rows[2]);
    s_.vectorize(columns[3]);
    return tasks;
  }

  /// The axes that end with the vectors' and lie in memory as one, if rows alone would leave tails.
  std::vector<size_t> joined_axes() const {
    std::vector<size_t> axes = {*along_};
    int64_t length = p_.extents[*along_];
    const auto continues = [&](const Operand& operand) {
      return operand.strides[*along_] != Operand::kIrregular && !operand.is_folded &&
             operand.strides[axes[0] - 1] == operand.strides[*along_] * length;
    };
    while (run_ == 0 && !setting_.is_nested() && innermost_.empty() && *along_ + 1 == p_.rank &&
           axes[0] > 0 && s_.is_fixed(loops_[axes[0]]) && s_.is_fixed(loops_[axes[0] - 1]) &&
           length % p_.lanes != 0 && length < 32 * p_.lanes && !has_conditions() &&
           all_of(p_.reads, continues) && continues(p_.write)) {
      axes.insert(axes.begin(), axes[0] - 1);
      length *= p_.extents[axes[0]];
    }
    return axes;
  }

  bool has_conditions() const { return has_node<Select>(s_.get(stage_.block)); }

  /// Whether unrolled tiles would put much of a row under the masks of its ends, for a formula that
  /// is long enough to need no unrolling.
  bool is_mostly_edge(int64_t vectors) const {
    const Ref<Block> block = s_.get(stage_.block);
    const auto is_edge = [&](const Select& choice) {
      return !holds_data(choice.condition) && uses(choice.condition, block->axes[*along_].var);
    };
    return vectors > 4 && vectors < kEdgedRow && p_.instructions() >= kLongFormula &&
           p_.operations < kLongFormula && any_node<Select>(block, is_edge);
  }

  Loops tile_rows() {
    const std::vector<size_t> axes = joined_axes();
    int64_t length = 1;
    for (const size_t axis : axes) length *= p_.extents[axis];
    const int64_t width = axes.size() > 1 ? p_.lanes : lanes();
    const int64_t vectors = ceil_div(length, width);
    const bool all_fixed = all_of(free_, [&](size_t axis) { return s_.is_fixed(loops_[axis]); });
    const bool unroll_all =
        setting_.is_nested() && run_ == 0 && innermost_.empty() && all_fixed &&
        p_.points() / real(length) * real(vectors) * p_.instructions() <= kUnrolledInstructions;
    Decided abreast = run_ > 0 ? run_ / width : 1;
    if (unroll_all) {
      abreast = vectors;
    } else if (run_ == 0 && innermost_.empty() && vectors > 1) {
      abreast = s_.decide(stage_.label("unroll"),
                          is_mostly_edge(vectors) ? 1 : std::min<int64_t>(4, vectors),
                          filtered(std::vector<int64_t>{1, 2, 3, 4, 6, 8},
                                   [&](int64_t n) { return n <= vectors; }));
    }
    const int64_t steps = std::max<int64_t>(kTaskElements / (abreast.value * width), 1);
    const bool cut_row = parallel_ && length > 2 * kTaskElements;
    // One wide vector is cut into native ones whose instructions alternate, which hides the latency
    // of a long formula. Unrolled copies would follow one another.
    const bool interleaves =
        p_.operations >= kLongFormula && !unroll_all && abreast.value * width <= 64;
    std::vector<Decided> sizes = {steps, interleaves ? Decided(1) : abreast,
                                  interleaves ? abreast.value * width : width};
    if (!cut_row) sizes.erase(sizes.begin());
    const Loops row = s_.split(s_.fuse(picked(loops_, axes)), sizes);

    Loops order = loops_except(axes);
    Loops tasks = order;
    const double rows = p_.points(free_) / real(length);
    if (cut_row || rows < 4.0 * s_.target().threads) tasks.push_back(row[0]);
    order.insert(order.end(), row.begin(), row.end() - 1);
    if (unroll_all) {
      for (const LoopRef loop : order) s_.unroll(loop);
    } else {
      s_.unroll(order.back());
    }
    s_.reorder(concatenated({order, innermost_, {row.back()}}));
    s_.vectorize(row.back());
    return tasks;
  }

  /// A tile is the fewest points whose components fill whole vectors, so that each vector has its
  /// components in the same lanes in all tiles.
  Loops tile_joined_rows() {
    const auto count = static_cast<int64_t>(p_.points(p_.components));
    const int64_t points = p_.lanes / std::gcd<int64_t>(p_.lanes, count) * (count % 2 == 0 ? 2 : 1);
    const int64_t length = p_.extents[*along_];
    const bool cut_row = parallel_ && length * count > 2 * kTaskElements;
    std::vector<Decided> sizes = {ceil_div(kTaskElements, points * count), points};
    if (!cut_row) sizes.erase(sizes.begin());
    const Loops row = s_.split(loops_[*along_], sizes);
    const Loops tile =
        s_.split(s_.fuse(concatenated({{row.back()}, stage_.loops_of(p_.components)})), {p_.lanes});
    s_.reorder(concatenated({Loops(row.begin(), row.end() - 1), {tile[0]}, innermost_, {tile[1]}}));
    s_.unroll(tile[0]);
    s_.vectorize(tile[1]);
    Loops tasks = loops_except({*along_});
    if (cut_row || p_.points() < 4.0 * s_.target().threads * real(length * count))
      tasks.push_back(row[0]);
    return tasks;
  }

  Script& s_;
  const Stage& stage_;
  Profile p_;
  const Setting& setting_;
  Loops loops_;
  Loops innermost_;  // Unrolled, just outside the lanes.
  int64_t run_;
  Interleaving interleaving_;
  std::vector<size_t> free_;  // The axes that are not selectors.
  std::optional<size_t> along_;
  LaneForm form_ = LaneForm::across;
  bool parallel_ = false;
};

}  // namespace

double map_cycles(const Profile& profile) {
  return profile.points() / profile.lanes *
         (profile.operations / 2 + real(std::ssize(profile.reads)) + 1);
}

void decide_streaming(Script& script, const Stage& stage, const Profile& whole) {
  const Target& target = script.target();
  const double bytes = whole.write.footprint(whole.extents);
  if (bytes < 4.0 * real(target.l2_bytes)) return;
  const auto free = filtered(whole.long_axes(axes_between(0, whole.rank)),
                             [&](size_t axis) { return !contains(whole.selectors, axis); });
  const bool rows_are_aligned =
      !free.empty() && whole.extents[free.back()] * whole.write.bytes % target.cache_line == 0;
  const bool pays = rows_are_aligned && 2 * bytes >= real(target.team_l3_bytes());
  if (script.decide_whether(stage.label("stream"), pays))
    script.apply<prim::StreamStores>(stage.block);
}

void schedule_map(Script& script, const Stage& stage, const Setting& setting,
                  std::optional<Contiguity> stored) {
  MapRule(script, stage, setting, stored).apply();
}

}  // namespace tw
