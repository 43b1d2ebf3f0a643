#include "rules/cpu/thin_product.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "analysis/blocks.h"
#include "ir/rewrite.h"
#include "rules/rewrite_tensorize.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kMostThinRows = 16;
constexpr int64_t kMostTileRows = 6;
/// Longer rows are streams of their own.
constexpr int64_t kLongestRowBytes = 1024;
constexpr int64_t kLeastLongRows = 128;
/// What passes through the first cache at a time, while the next is on its way.
constexpr int64_t kSliceBytes = 8192;
constexpr int64_t kTaskBytes = 32768;
constexpr double kStreamedBytesPerCycle = 5;

class ThinRule {
 public:
  ThinRule(Script& script, const Stage& stage, const ThinProduct& product, const Setting& setting)
      : s_(script),
        stage_(stage),
        p_(stage.profile),
        axes_(product),
        operand_(p_.reads[product.read]),
        row_bytes_(p_.extents[product.across] * operand_.bytes),
        height_(p_.extents[product.rows]),
        rows_(s_.decide(stage.label("rows"), ceil_div(height_, ceil_div(height_, kMostTileRows)),
                        even_sizes(height_))),
        is_parallel_(
            !setting.is_nested() &&
            decide_parallel(s_, stage, operand_.footprint(p_.extents) / kStreamedBytesPerCycle)) {}

  /// Each row of the argument gives results of its own, whose lanes are added up.
  void take_dots() {
    const Decided abreast = s_.decide(stage_.label("abreast"), 2, {1, 2, 4});
    const Loops down = s_.split(stage_.loops[axes_.down], {rows_in(kTaskBytes) / 2, abreast});
    const Loops rows = s_.split(stage_.loops[axes_.rows], {rows_});
    const Loops across = s_.split(stage_.loops[axes_.across], {p_.lanes});
    finish(concatenated({batches(stage_.loops), {down[0]}}), {down[1], rows[0], across[0]},
           {down[2], rows[1]}, across[1]);
    s_.apply<prim::PrefetchAhead>(down[1], operand_.buffer->name,
                                  ceil_div(rows_in(kSliceBytes), 2 * abreast.value));
  }

  /// All its rows go into the same results. Returns whether those are partial ones.
  bool take_sums() {
    Loops loops = stage_.loops;
    Loops tasks;
    if (is_parallel_) {
      loops = s_.own_loops(factor_axis(s_, stage_, axes_.down, 2 * rows_in(kTaskBytes)));
      tasks = {loops.front()};
      loops.erase(loops.begin());
    }
    const auto spare = static_cast<uint64_t>(3 * s_.target().vector_registers / 4 / rows_.value);
    const auto most = static_cast<int64_t>(std::bit_floor(std::max<uint64_t>(spare, 1)));
    const Decided vectors = s_.decide(
        stage_.label("vectors"), std::min(most, p_.extents[axes_.across] / p_.lanes), {1, 2, 4, 8});
    const Loops down = s_.split(loops[axes_.down], {rows_in(kSliceBytes)});
    const Loops rows = s_.split(loops[axes_.rows], {rows_});
    const Loops across = s_.split(loops[axes_.across], {vectors, p_.lanes});
    finish(concatenated({batches(loops), tasks}), {down[0], rows[0], across[0], down[1]},
           {rows[1], across[1]}, across[2]);
    s_.apply<prim::PrefetchAhead>(down[1], operand_.buffer->name, rows_in(kSliceBytes));
    return is_parallel_;
  }

 private:
  int64_t rows_in(int64_t bytes) const { return bytes / row_bytes_; }

  Loops batches(const Loops& loops) const {
    Loops others;
    for (size_t axis = 0; axis < p_.rank; ++axis) {
      if (axis != axes_.rows && axis != axes_.across && axis != axes_.down)
        others.push_back(loops[axis]);
    }
    return others;
  }

  void finish(const Loops& tasks, const Loops& tiles, const Loops& registers, LoopRef lanes) {
    s_.reorder(concatenated({tasks, tiles, registers, {lanes}}));
    for (const LoopRef loop : registers) s_.unroll(loop);
    s_.vectorize(lanes);
    if (is_parallel_) s_.parallel(tasks);
  }

  Script& s_;
  const Stage& stage_;
  const Profile& p_;
  const ThinProduct& axes_;
  const Operand& operand_;
  int64_t row_bytes_;
  int64_t height_;
  Decided rows_;
  bool is_parallel_;
};

std::optional<ThinProduct> with_argument(const Profile& p, size_t read) {
  const Operand& operand = p.reads[read];
  const std::vector<size_t> axes = p.long_axes(axes_between(0, p.extents.size()));
  const auto with_stride = [&](int64_t stride) {
    return filtered(axes, [&](size_t axis) { return operand.strides[axis] == stride; });
  };
  const std::vector<size_t> rows = with_stride(0);
  const std::vector<size_t> across = with_stride(1);
  if (rows.size() != 1 || across.size() != 1 || operand.is_gathered()) return std::nullopt;
  const int64_t length = p.extents[across[0]];
  const std::vector<size_t> down = with_stride(length);
  const bool fits = down.size() == 1 && std::max(across[0], down[0]) == p.rank &&
                    p.extents[down[0]] >= kLeastLongRows && !is_open(p, rows[0]) &&
                    p.extents[rows[0]] <= kMostThinRows && !is_open(p, across[0]) &&
                    length % p.lanes == 0 && length >= 4 * p.lanes &&
                    length * operand.bytes <= kLongestRowBytes;
  return fits ? std::optional(ThinProduct{read, rows[0], across[0], down[0]}) : std::nullopt;
}

}  // namespace

std::optional<ThinProduct> as_thin_product(const Knowledge& knowledge, const Func& func,
                                           const Block& block, const Profile& profile) {
  if (profile.extents.size() != profile.rank + 1 || !profile.is_contraction() ||
      tensorize_mark(block)) {
    return std::nullopt;
  }
  for (size_t read = 0; read < profile.reads.size(); ++read) {
    const Buffer& buffer = profile.reads[read].buffer;
    if (knowledge.is_constant(buffer) || find_param(func, buffer) == nullptr) continue;
    const std::optional<ThinProduct> product = with_argument(profile, read);
    if (!product) continue;
    const auto is_weights = [&](const Operand& other) {
      return knowledge.is_constant(other.buffer);
    };
    const auto parts_rows = [&](const Select& choice) {
      return uses(choice.condition, block.axes[product->rows].var);
    };
    if (!any_of(profile.reads, is_weights) && !any_node<Select>(store_of(block).value, parts_rows))
      return product;
  }
  return std::nullopt;
}

bool shares_unevenly(const Profile& profile, const ThinProduct& product, const Target& target) {
  const double batches =
      profile.points() / profile.points({product.rows, product.across, product.down});
  const double cycles =
      profile.reads[product.read].footprint(profile.extents) / kStreamedBytesPerCycle;
  const double idle = std::ceil(batches / target.threads) / batches - 1.0 / target.threads;
  return idle * cycles > 4 * target.rates.team_cycles;
}

bool schedule_thin_product(Script& script, const Stage& stage, const ThinProduct& product,
                           const Setting& setting) {
  ThinRule rule(script, stage, product, setting);
  if (product.down == stage.profile.rank) return rule.take_sums();
  rule.take_dots();
  return false;
}

}  // namespace tw
