#include "analysis/conditions.h"
#include "analysis/find.h"
#include "analysis/intrinsic_match.h"
#include "analysis/iteration.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"
#include "lower/vectors.h"
#include "support/lists.h"

namespace tw {
namespace {

using Axes = std::vector<size_t>;

/// The unrolled loops and the conditions that hold a statement and nothing else.
struct Unrolled {
  std::vector<Iterator> loops;
  std::vector<Expr> conditions;
};

/// A nest that is marked with an intrinsic.
class Nest {
 public:
  Nest(const For& top, Facts& facts)
      : top_(top),
        intrinsic_(*top.intrinsic),
        facts_(facts),
        loops_(intrinsic_.stage->axes.size()),
        limits_(loops_.size()) {}

  /// Empty if later steps have made it something else. It then stays the plain code that it is.
  Stmt lower(const Unrolled& around) {
    if (!take_apart() || !is_accumulator()) return {};
    const TermMatch match = match_term(intrinsic_, store_->value, loops_);
    if (!match.difference.empty() || !can_drop_terms()) return {};
    const Facts::Scope scope(facts_);
    for (const Expr& condition : some_on_) facts_.assume(condition);

    Axes spatial;
    for (size_t axis = 0; axis < intrinsic_.rank(); ++axis) spatial.push_back(axis);
    const Expr place = ramp(at_origin(store_->indices[0]), 1, count(spatial));
    std::vector<Expr> arguments = {load(store_->buffer, {place})};
    std::vector<Stmt> steps;
    if (intrinsic_.tiles != nullptr) {
      append(arguments, load_tiles(match.operands, around, steps));
    } else {
      for (size_t i = 0; i < match.operands.size(); ++i)
        append(arguments, vectors_of(match.operands[i], intrinsic_.axes_of(i)));
    }
    steps.emplace_back(Store{store_->buffer, {place}, instruction(intrinsic_, arguments)});
    return guarded(some_on_, seq(std::move(steps)));
  }

 private:
  int extent(size_t axis) const { return static_cast<int>(intrinsic_.extent(axis)); }
  bool reduces(size_t axis) const { return axis >= intrinsic_.rank(); }

  int count(const Axes& axes) const {
    int points = 1;
    for (const size_t axis : axes) points *= extent(axis);
    return points;
  }

  Expr at_origin(const Expr& e) const {
    return substitute(e, mapped(loops_, [](const Var& var) { return std::pair(var, Expr(0)); }));
  }

  bool take_apart() {
    std::vector<Expr> conditions;
    const For* loop = &top_;
    for (const size_t axis : intrinsic_.loop_order()) {
      if (loop == nullptr || !is_const(loop->extent, extent(axis))) return false;
      loops_[axis] = loop->var;
      const Stmt* body = &loop->body;
      while (const If* branch = as_guard(*body)) {
        append(conditions, conjuncts(branch->condition));
        body = &branch->then_body;
      }
      loop = body->as<For>();
      store_ = body->as<Store>();
    }
    return store_ != nullptr && all_of(conditions, [&](const Expr& c) { return note(c); });
  }

  /// An edge cuts off the end of one axis. Nothing else can be turned into a mask.
  bool note(const Expr& condition) {
    some_on_.push_back(at_origin(condition));
    const auto used = filtered(loops_, [&](const Var& var) { return uses(condition, var); });
    if (used.empty()) return true;
    const auto bound = bound_on(condition, used[0]);
    if (used.size() > 1 || !bound || bound->step > 0) return false;
    limits_[std::ranges::find(loops_, used[0]) - loops_.begin()].push_back(condition);
    return true;
  }

  /// `lower_reductions` lays out a tile of accumulators in the order of its loops, and nothing
  /// reads those that are past an edge.
  bool is_accumulator() const {
    Linear rest(store_->indices[0]);
    int64_t stride = 1;
    for (size_t axis = intrinsic_.rank(); axis-- > 0; stride *= extent(axis)) {
      // Where an edge leaves only the first element, the index no longer shows the loop.
      if (uses(store_->indices[0], loops_[axis]) || limits_[axis].empty())
        rest.add(loops_[axis], -stride);
    }
    return store_->speculative && store_->reducer == store_of(*intrinsic_.stage).reducer &&
           !uses_any(rest.to_expr(), loops_);
  }

  /// Terms past an edge are dropped by making all of their operands 0.
  bool can_drop_terms() const {
    if (intrinsic_.steps > 1 && !limits_[intrinsic_.rank()].empty()) return false;
    for (size_t axis = intrinsic_.rank(); axis < loops_.size(); ++axis) {
      for (size_t i = 0; !limits_[axis].empty() && i < intrinsic_.operands.size(); ++i) {
        if (!ignores_zeros(intrinsic_) || !contains(intrinsic_.axes_of(i), axis)) return false;
      }
    }
    return true;
  }

  /// Whether the lanes past an edge may be computed like the others, as in a padded copy.
  bool is_harmless(const Expr& e) const {
    const Facts::Scope scope(facts_);
    for (size_t axis = 0; axis < loops_.size(); ++axis) facts_.bind(loops_[axis], extent(axis));
    return !has_node<CheckedIndex>(e) && !any_node<Load>(e, [&](const Load& read) {
      return holds_data(read.indices[0]) ||
             !facts_.proves_in_range(read.indices[0], read.buffer->shape[0]);
    });
  }

  /// `e` over `axes`, row-major, with their loops in terms of one lane.
  std::pair<Var, Expr> fused(const Expr& e, const Axes& axes) const {
    const Var lane = new_var("lane");
    Substitution values;
    int stride = count(axes);
    for (const size_t axis : axes) {
      stride /= extent(axis);
      values.emplace_back(loops_[axis], floor_mod(floor_div(lane, stride), extent(axis)));
    }
    const Facts::Scope scope(facts_);
    facts_.bind(lane, count(axes));
    return {lane, simplify(substitute(e, values), facts_)};
  }

  Expr vector_over(const Expr& e, const Axes& axes) const {
    const auto [lane, value] = fused(e, axes);
    return vectorize_expr(value, lane, count(axes), facts_);
  }

  /// Whether the loads of `e` run through memory in the order of `axes`.
  bool is_dense(const Expr& e, const Axes& axes) const {
    const auto [lane, value] = fused(e, axes);
    return !any_node<Load>(value, [&lane = lane](const Load& read) {
      const Expr& index = read.indices[0];
      return uses(index, lane) && uses((Linear(index) - Linear(lane)).to_expr(), lane);
    });
  }

  /// `e` over `axes`, with 0 for the terms past an edge, and no read that the nest would not make.
  Expr masked_vector(const Expr& e, const Axes& axes, const Axes& along, const Substitution& fixed,
                     bool harmless) const {
    std::vector<Expr> conditions;
    for (const size_t axis : axes) {
      if (reduces(axis) || !harmless) append(conditions, limits_[axis]);
    }
    const Expr value = substitute(e, fixed);
    if (conditions.empty()) return vector_over(value, along);
    const Expr on = substitute(conjunction(conditions), fixed);
    if (!harmless) return vector_over(select(on, value, number(e.type(), 0)), along);
    return select(vector_over(on, along), vector_over(value, along),
                  number({e.dtype(), count(along)}, 0));
  }

  /// The arguments that the instruction takes for one operand.
  std::vector<Expr> vectors_of(const Expr& e, const Axes& axes) const {
    if (intrinsic_.steps == 1) return {operand(e, axes)};
    std::vector<Expr> steps(intrinsic_.steps);
    for (int64_t step = 0; step < intrinsic_.steps; ++step)
      steps[step] =
          operand(substitute(e, {{loops_[axes[0]], step}}), {axes.begin() + 1, axes.end()});
    return steps;
  }

  /// Loads as long runs as memory allows, and shuffles them into the operand's order.
  Expr operand(const Expr& e, const Axes& axes) const {
    const Axes moving = filtered(axes, [&](size_t axis) {
      return uses(e, loops_[axis]) || (reduces(axis) && !limits_[axis].empty());
    });
    if (moving.empty()) return broadcast(e, count(axes));
    Axes along = moving;
    if (!is_dense(e, moving)) {
      along = {moving.back()};
      for (const size_t axis : moving) {
        if (uses(e, loops_[axis]) && is_dense(e, {axis})) along = {axis};
      }
    }
    Axes order = filtered(moving, [&](size_t axis) { return !contains(along, axis); });
    const bool harmless = is_harmless(e);
    std::vector<Expr> runs;
    for (int run = 0; run < count(order); ++run) {
      const auto fixed = mapped(order, [&](size_t axis) {
        return std::pair(loops_[axis], Expr(coordinate(run, order, axis)));
      });
      runs.push_back(masked_vector(e, moving, along, fixed, harmless));
    }
    append(order, along);
    if (order == axes && runs.size() == 1) return runs[0];
    std::vector<int> picks(count(axes));
    for (int lane = 0; lane < count(axes); ++lane) {
      for (const size_t axis : order)
        picks[lane] = picks[lane] * extent(axis) + coordinate(lane, axes, axis);
    }
    return shuffle_all(std::move(runs), std::move(picks));
  }

  /// The value of `axis` at a row-major position among `axes`.
  int coordinate(int position, const Axes& axes, size_t axis) const {
    return position / count({std::ranges::find(axes, axis) + 1, axes.end()}) % extent(axis);
  }

  /// Adds to `steps` what brings the operands to tile registers, and gives their numbers. Those
  /// count down from the last, and the accumulators take the first. If there are enough, each
  /// operand of a register tile has its own, and is loaded just before its first use.
  std::vector<Expr> load_tiles(const std::vector<Expr>& operands, const Unrolled& around,
                               std::vector<Stmt>& steps) const {
    const Var tile = new_var("tile");
    const std::array loads = {load_tile(operands[0], 0, tile), load_tile(operands[1], 1, tile)};
    std::vector<Iterator> loops = sharing_loops(around);
    int64_t needed = *as_int(store_->buffer->shape[0]) / count({0, 1});
    for (const Stmt& step : loads) {
      int64_t distinct = 1;
      for (const auto& [var, extent] : loops) distinct *= uses(step, var) ? *as_int(extent) : 1;
      needed += distinct;
    }
    if (needed > intrinsic_.tiles->count) loops.clear();

    std::vector<Expr> numbers;
    int64_t free = intrinsic_.tiles->count;
    for (const Stmt& step : loads) {
      Expr position = 0;
      int64_t distinct = 1;
      std::vector<Expr> is_first;
      for (const auto& [var, extent] : loops) {
        if (uses(step, var)) {
          position = position * extent + var;
          distinct *= *as_int(extent);
        } else {
          is_first.push_back(lt(var, 1));
        }
      }
      free -= distinct;
      numbers.push_back(position + free);
      steps.push_back(guarded(is_first, substitute(step, {{tile, numbers.back()}})));
    }
    return numbers;
  }

  /// The innermost loops that pick accumulators, and whose first iteration runs if any other does.
  std::vector<Iterator> sharing_loops(const Unrolled& around) const {
    const auto shares = [&](const Var& var) {
      const auto only_ends_it = [&](const Expr& condition) {
        const auto bound = bound_on(condition, var);
        return !uses(condition, var) || (bound && bound->step < 0);
      };
      return uses(store_->indices[0], var) && all_of(around.conditions, only_ends_it) &&
             all_of(some_on_, only_ends_it);
    };
    auto first = around.loops.end();
    while (first != around.loops.begin() && shares((first - 1)->var)) --first;
    return {first, around.loops.end()};
  }

  /// Loads an operand from where it lies, if its rows are runs of memory and no edge is in the way.
  /// Otherwise it goes through a copy, in which the terms past an edge are 0.
  Stmt load_tile(const Expr& operand, size_t ordinal, const Expr& tile) const {
    constexpr size_t kTerms = 2;
    const size_t own = ordinal;  // The spatial axis that moves it.
    const int64_t rows = intrinsic_.tiles->rows;
    const int64_t width = count(intrinsic_.axes_of(ordinal)) / rows;
    const int64_t group = intrinsic_.group_size();
    const Var row = new_var("row");
    const Var lane = new_var("lane");
    const Substitution places = {
        {loops_[own], ordinal == 0 ? Expr(row) : floor_div(lane, group)},
        {loops_[kTerms], ordinal == 0 ? Expr(lane) : row * group + floor_mod(lane, group)}};
    const Facts::Scope scope(facts_);
    facts_.bind(row, rows);
    facts_.bind(lane, width);
    const auto in_tile = [&](const Expr& e) { return simplify(substitute(e, places), facts_); };
    const Expr value = in_tile(operand);
    const auto load_from = [&](const Buffer& buffer, const Expr& first,
                               const Expr& stride) -> Stmt {
      return TileStep{TileStep::load, &intrinsic_, {tile}, load(buffer, {first}), stride};
    };

    const Buffer copy("tile", value.dtype(), {rows * width});
    std::vector<Expr> limits = limits_[kTerms];
    Expr filled = rows;
    for (const Expr& limit : limits_[own]) {
      const auto [step, rest] = *bound_on(limit, loops_[own]);
      if (ordinal == 0) filled = min(filled, floor_div(rest.to_expr(), -step) + 1);
      if (ordinal != 0) limits.push_back(limit);
    }
    const Expr masked = limits.empty()
                            ? value
                            : select(in_tile(conjunction(limits)), value, number(value.type(), 0));
    const int lanes = static_cast<int>(width);
    const Stmt fill =
        Store{copy, {ramp(row * width, 1, lanes)}, vectorize_expr(masked, lane, lanes, facts_)};
    Stmt copied = allocated(
        {copy}, seq({For{row, filled, LoopKind::serial, fill}, load_from(copy, 0, width)}));

    const auto* read = value.as<Load>();
    if (read == nullptr || holds_data(read->indices[0])) return copied;
    const auto start_of = [&](const Expr& n) {
      return simplify(substitute(read->indices[0], {{row, n}, {lane, 0}}), facts_);
    };
    const Expr first = start_of(0);
    const Expr stride = simplify(start_of(1) - first, facts_);
    if (!is_const(simplify(read->indices[0] - first - stride * row - lane, facts_), 0))
      return copied;

    // Whatever the buffer holds will do for results that are dropped, and for integers that meet
    // the first operand's zeros.
    const bool needs_zeros = ordinal == 0 || is_float(value.dtype());
    std::vector<Expr> fits;
    for (const Expr& limit : needs_zeros ? limits_[kTerms] : std::vector<Expr>())
      fits.push_back(substitute(limit, {{loops_[kTerms], extent(kTerms) - 1}}));
    if (limits_[own].size() + limits_[kTerms].size() > fits.size()) {
      const Expr last = start_of(rows - 1);
      fits.push_back(le(0, last));
      for (const Expr& start : {first, last})
        fits.push_back(le(start + width, read->buffer->shape[0]));
    }
    const Expr is_direct = simplify(conjunction(fits), facts_);
    const Stmt direct = load_from(read->buffer, first, stride);
    if (const auto known = as_int(is_direct)) return *known != 0 ? direct : copied;
    return If{is_direct, direct, copied};
  }

  const For& top_;
  const Intrinsic& intrinsic_;
  Facts& facts_;
  std::vector<Var> loops_;                 // For each of the intrinsic's axes.
  std::vector<std::vector<Expr>> limits_;  // The conditions on each.
  std::vector<Expr> some_on_;              // When the nest does anything at all.
  const Store* store_ = nullptr;
};

Stmt lower_nests(Stmt s, Facts& facts, Unrolled around = {}) {
  const auto* loop = s.as<For>();
  if (loop != nullptr && loop->intrinsic != nullptr) {
    Stmt step = Nest(*loop, facts).lower(around);
    return step.defined() ? step : s;
  }
  if (loop != nullptr && loop->kind == LoopKind::unrolled) {
    around.loops.push_back({loop->var, loop->extent});
  } else if (const If* branch = as_guard(s)) {
    append(around.conditions, conjuncts(branch->condition));
  } else {
    around = {};
  }
  const Facts::Scope scope(facts, s);
  if (s.as<If>() == nullptr)
    return map_children(std::move(s),
                        [&](Stmt child) { return lower_nests(std::move(child), facts, around); });
  If parts = Ref<If>(std::move(s)).take();
  parts.else_body = lower_nests(std::move(parts.else_body), facts);
  facts.assume(parts.condition);
  parts.then_body = lower_nests(std::move(parts.then_body), facts, around);
  return parts;
}

}  // namespace

Func lower_intrinsics(Func func) {
  if (!any_node<For>(func.body, [](const For& loop) { return loop.intrinsic != nullptr; }))
    return func;
  Facts facts(func);
  func.body = lower_nests(std::move(func.body), facts);
  return func;
}

}  // namespace tw
