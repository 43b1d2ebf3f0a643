#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "analysis/blocks.h"
#include "analysis/legality.h"
#include "analysis/region.h"
#include "analysis/scans.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "support/lists.h"

namespace tw {
namespace {

/// How many steps along one axis of a scan's tensor must be in memory at once.
class LiveSteps {
 public:
  LiveSteps(const Outline& outline, const Site* writer, size_t axis, Progress progress)
      : outline_(outline),
        writer_(writer),
        buffer_(target_of(*writer->block)),
        axis_(axis),
        progress_(std::move(progress)) {}

  /// Empty if there is no bound.
  Expr count() const {
    Expr most = 1;
    for (const Site* reader : outline_.readers(buffer_)) {
      for (const Load* read : loads_of(*reader->block, buffer_)) {
        const Expr own = needed_by(reader, *read);
        if (!own.defined()) return {};
        most = max(most, own);
      }
    }
    Facts facts(outline_.func());
    most = simplify(most, facts);
    // A remainder by a power of two is a mask.
    const int64_t bound = facts.bounds(most).hi;
    const bool is_small = as_int(most) || bound <= kMostRounded;
    return is_small ? Expr(std::bit_ceil(static_cast<uint64_t>(bound))) : most;
  }

 private:
  static constexpr int64_t kMostRounded = 1 << 16;

  /// The innermost loop of the axis around `reader` that no loop of another axis separates from the
  /// outermost. Its iterations are finished one by one for all that the outermost writes.
  const Site* leading_loop(const Site* reader) const {
    const Site* last = nullptr;
    for (const Site* loop : loops_between(progress_.loops[0]->parent, writer_)) {
      if (is_const(loop->loop->extent, 1)) continue;
      if (!contains(progress_.loops, loop) || !loop->holds(reader)) break;
      last = loop;
    }
    return last;
  }

  /// Whether nothing that an iteration of `loop` writes can take the place of what is read first.
  bool comes_first(const Site* reader, const Load& read, const Site* loop) const {
    if (reader > writer_) return false;
    if (reader < writer_ && common_loop({reader, writer_}) == loop) return true;
    const std::vector<Expr> at = substitute(read.indices, bindings_of(*reader->block));
    for (size_t d = 0; d < at.size(); ++d) {
      if (d != axis_ && !equal(at[d], writer_->block->axes[d].binding)) return false;
    }
    return loop == progress_.loops.back();
  }

  Expr needed_by(const Site* reader, const Load& read) const {
    const auto* check = read.indices[axis_].as<CheckedIndex>();
    const Expr& index = check != nullptr ? check->value : read.indices[axis_];
    if (index.dtype() != DType::index) return {};
    const Expr oldest = progress_.steps_to(substitute(index, bindings_of(*reader->block)));

    Facts facts = facts_at_body(outline_, reader);
    const Site* loop = leading_loop(reader);
    // A read of what an earlier run of the loops has left comes after all their steps.
    Expr end = progress_.is_backward ? progress_.start + 1 : buffer_->shape[axis_];
    if (loop != nullptr && provides(outline_, common_loop({progress_.loops[0]->parent}), {writer_},
                                    reader, {{reader, read.indices}}, buffer_)) {
      const auto written = range_of(progress_.steps_to(writer_->block->axes[axis_].binding),
                                    iterators_of(loops_between(loop, writer_)), facts);
      if (!written) return {};
      end = comes_first(reader, read, loop) ? written->min : written->min + written->extent;
    }
    Linear distance(simplify(end - oldest, facts));
    const Linear moving = distance.extract(
        [&](const Linear::Term& term) { return !facts.depends_only_on_sizes(term.atom); });
    const int64_t farthest = facts.bounds(moving).hi;
    return farthest < kMaxExtent ? (distance + farthest).to_expr() : Expr();
  }

  const Outline& outline_;
  const Site* writer_;
  Buffer buffer_;
  size_t axis_;
  Progress progress_;
};

/// The place along one axis of each step.
struct Ring {
  size_t axis;
  Progress progress;
  Expr length;
};

/// The one that saves most, if any saves.
std::optional<Ring> shortest_ring(const Outline& outline, const Buffer& buffer) {
  const Sites& writers = outline.writers(buffer);
  if (writers.size() != 1 || writers[0]->block->role != BlockRole::compute ||
      reduces(*writers[0]->block) || !runs_once(outline, writers[0]))
    return std::nullopt;
  const Facts facts(outline.func());
  const auto most = [&](const Expr& e) { return static_cast<double>(facts.bounds(e).hi); };
  std::optional<Ring> best;
  double best_ratio = 1;
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    const auto progress = progress_along(outline, writers[0], axis);
    const Expr length = progress ? LiveSteps(outline, writers[0], axis, *progress).count() : Expr();
    if (!length.defined() || most(buffer->shape[axis]) <= best_ratio * most(length)) continue;
    best_ratio = most(buffer->shape[axis]) / most(length);
    best = {axis, *progress, length};
  }
  return best;
}

}  // namespace

Func roll_scans(Func func) {
  const Outline outline(func);
  for (Temp& temp : func.temps) {
    const auto ring = temp.stays_whole ? shortest_ring(outline, temp.buffer) : std::nullopt;
    if (!ring) continue;
    IndexMap& layout = temp.layout;
    for (size_t d = layout.from.size(); d < temp.buffer->shape.size(); ++d)
      layout.to.push_back(layout.from.emplace_back(new_var("i")));
    const Var& index = layout.from[ring->axis];
    layout.to = substitute(std::move(layout.to),
                           {{index, floor_mod(ring->progress.steps_to(index), ring->length)}});
  }
  return func;
}

}  // namespace tw
