#include "lower/long_sums.h"

#include <algorithm>
#include <limits>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/iteration.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "lower/vectors.h"
#include "support/lists.h"

namespace tw {
namespace {

using Exprs = std::vector<Expr>;

// To count the terms of narrower rows costs more than to compensate them all.
constexpr double kNarrowestCounted = 8;
// A scatter into this many elements can compensate them all after each block of terms.
constexpr double kFewPlaces = 64;
// Of a pass over the elements. Code generation cuts a vector that the machine lacks.
constexpr int kRowLanes = 8;

Expr zero_of(const Buffer& buffer) { return number(buffer->dtype, 0); }
bool is_equation(const Expr& condition) { return as_binary(condition, BinaryOp::eq) != nullptr; }

/// Takes out of a term the conditions on indices outside which it is 0.
Expr without_index_conditions(const Expr& term, Exprs& taken) {
  const auto* choice = term.as<Select>();
  if (choice == nullptr || !equal(choice->if_false, number(term.type(), 0))) return term;
  Exprs kept;
  for (const Expr& condition : conjuncts(choice->condition))
    (holds_data(condition) ? kept : taken).push_back(condition);
  const Expr inner = without_index_conditions(choice->if_true, taken);
  return kept.empty() ? inner : select(conjunction(kept), inner, choice->if_false);
}

/// A product stays unrounded, as it is for any sum.
Expr widened_term(const Expr& term) {
  if (const auto* choice = term.as<Select>())
    return select(choice->condition, widened_term(choice->if_true), widened_term(choice->if_false));
  const Binary* product = as_binary(term, BinaryOp::mul);
  return product != nullptr ? cast(DType::f64, product->a) * cast(DType::f64, product->b)
                            : cast(DType::f64, term);
}

/// Later passes know a loop by its variable, so a copy needs its own.
Stmt with_new_variables(Stmt s) {
  s = rewrite<Let>(std::move(s), [](const Ref<Let>& let) -> Stmt {
    const Var copy = new_var(let->var->name, let->var.type());
    return Let{copy, let->value, substitute(let->body, {{let->var, copy}})};
  });
  return rewrite<For>(std::move(s), [](Ref<For> loop) -> Stmt {
    const Var copy = new_var(loop->var->name);
    loop.edit().body = substitute(loop->body, {{loop->var, copy}});
    loop.edit().var = copy;
    return loop;
  });
}

/// The loops of a scatter that has them to itself, for passes that visit just what it updates.
class ScatterNest {
 public:
  ScatterNest(const Site* stage, const Exprs& conditions)
      : stage_(stage), start_(reduction_start(stage)), conditions_(conditions) {
    const Exprs equations = filtered(conditions, is_equation);
    const Sites reducing = reduction_loops(stage);
    Exprs deciding = equations;
    visit<Let>(*start_->stmt, [&](const Let& let) { deciding.push_back(let.value); });
    visit<For>(*start_->stmt, [&](const For& loop) { deciding.push_back(loop.extent); });
    for (const Site* site : loops_between(start_->parent, stage)) {
      if (!contains(reducing, site) && any_uses(equations, site->loop->var))
        addressed.push_back(site);
      (contains(reducing, site) || any_uses(deciding, site->loop->var) ? rows : columns)
          .push_back(site);
    }
  }

  /// A copy with `body` in place of the stage.
  Stmt around(const Stmt& body) const { return with_new_variables(holding(start_, body)); }

  /// A copy with `body` in place of what runs for each term and row.
  Stmt around_row(Stmt body) const {
    Surroundings edits;
    edits[row()->id()].replacement = std::move(body);
    return with_new_variables(surround(*start_->stmt, std::move(edits)));
  }

  /// A copy of the columns' loops, with `body` in place of the stage.
  Stmt along_row(const Stmt& body) const { return with_new_variables(holding(row(), body)); }

  const Site* row() const { return child_holding(rows.back(), stage_); }

  /// Whether the columns are the innermost loops, and take the same elements for all of a row's
  /// terms.
  bool has_whole_rows() const {
    const auto is_mixed = [&](const Axis& axis) {
      return uses_any(axis.binding, iterators_of(rows)) &&
             uses_any(axis.binding, iterators_of(columns));
    };
    return !columns.empty() && columns[0] > rows.back() && !any_of(stage_->block->axes, is_mixed);
  }

  Exprs row_conditions() const {
    return filtered(conditions_,
                    [&](const Expr& e) { return !uses_any(e, iterators_of(columns)); });
  }

  /// The axes that say which row a term goes to.
  std::vector<Axis> row_axes() const {
    return filtered(axes_of(*stage_->block, AxisKind::spatial),
                    [&](const Axis& axis) { return uses_any(axis.binding, iterators_of(rows)); });
  }

  Sites addressed;  ///< The loops that its subscripts confine to one iteration.
  Sites rows;       ///< All that take part in choosing a term and its row.
  Sites columns;    ///< The others.

 private:
  static Stmt holding(const Site* loops, const Stmt& body) {
    return rewrite<Block>(*loops->stmt, [&](const Ref<Block>&) { return body; });
  }

  const Site* stage_;
  const Site* start_;
  const Exprs& conditions_;
};

}  // namespace

Stmt fold(const Buffer& total, const Buffer& part, const Exprs& indices, const Exprs& conditions) {
  const int lanes = indices.empty() ? 1 : indices[0].lanes();
  const Buffer before(total->name + ".old", total->dtype, {lanes});
  const Exprs all = {lanes == 1 ? Expr(0) : ramp(0, 1, lanes)};
  const Expr lost = load(part, indices) - (load(total, indices) - load(before, all));
  // Once the total is not finite, nothing is lost that could matter.
  const Expr infinity = float_imm(total->dtype, std::numeric_limits<double>::infinity());
  const Expr is_finite = lt(unary(UnaryOp::abs, lost), broadcast(infinity, lanes));
  const std::vector<Store> stores = {
      {before, all, load(total, indices)},
      {total, indices, load(total, indices) + load(part, indices)},
      {part, indices, select(is_finite, lost, number(lost.type(), 0))}};
  return Allocate{
      .buffer = before,
      .body = seq(mapped(stores, [&](const Store& store) { return guarded(conditions, store); }))};
}

Stmt with_vector_rows(Stmt initialiser, const Site* stage) {
  if (any_of(loops_around(stage), is_vectorized)) return initialiser;
  return rewrite<For>(std::move(initialiser), [](Ref<For> loop) -> Stmt {
    const auto* block = loop->body.as<Block>();
    if (block == nullptr || loop->kind != LoopKind::serial ||
        as_int(loop->extent).value_or(kMaxExtent) < kRowLanes)
      return loop;
    const auto last = std::find_if(block->axes.rbegin(), block->axes.rend(),
                                   [](const Axis& axis) { return !is_const(axis.extent, 1); });
    const bool is_row = last != block->axes.rend() && last->binding.same_as(loop->var);
    return is_row ? in_vectors(std::move(loop).take(), kRowLanes) : Stmt(std::move(loop));
  });
}

Stmt LongSums::over_elements(const Site* stage, const Site* from, ElementStep body) const {
  const Stmt nest = initialiser_of(stage, from, new_block_id(), {});
  return rewrite<Block>(on_gpu_ ? nest : with_vector_rows(nest, stage),
                        [&](const Ref<Block>& block) {
                          return body(spatial_bindings(*block), conditions_of(*block));
                        });
}

Stmt LongSums::cleared(const Site* stage, const Buffer& buffer) const {
  return over_elements(stage, reduction_start(stage), [&](const Exprs& at, const Exprs& inside) {
    return guarded(inside, Store{buffer, at, zero_of(buffer)});
  });
}

double LongSums::chain(const Site* stage, const Sites& loops) const {
  const Facts facts = facts_inside(outline_, stage);
  double count = 1;
  for (const Site* site : loops)
    count *= static_cast<double>(std::max<int64_t>(facts.bounds(site->loop->extent).hi, 0));
  return count;
}

bool LongSums::is_long(const Site* stage, const Sites& loops) const {
  const Store& store = store_of(*stage->block);
  return store.reducer == Reducer::sum && is_float(store.buffer->dtype) &&
         chain(stage, loops) > kShortChain &&
         // A companion is in the device's memory, where blocks that each hold the tensor would
         // meet.
         (!on_gpu_ || outline_.home(store.buffer) == nullptr);
}

Buffer LongSums::companion(const Site* stage, const char* suffix, std::optional<DType> type) {
  const Buffer& target = target_of(*stage->block);
  const Temp* like = find_temp(outline_.func(), target);
  temps_.push_back(
      {.buffer = Buffer(target->name + suffix, type.value_or(target->dtype), target->shape),
       .layout = like != nullptr ? like->layout : IndexMap(),
       .stays_whole = on_gpu_});
  return temps_.back().buffer;
}

/// for k: y += f(k)    =>    t = 0;  for k: (y += f(k);  if k % 128 == 0: fold(t, y));  y += t
void LongSums::plan(const Site* stage, const Sites& loops) {
  if (!is_long(stage, loops)) return;
  auto cut = loops.end() - 1;
  while (cut != loops.begin() &&
         (chain(stage, {cut, loops.end()}) <= kShortChain || is_vectorized(*cut))) {
    --cut;
  }
  if (is_vectorized(*cut)) return;
  const auto period = static_cast<int64_t>(kShortChain / chain(stage, {cut + 1, loops.end()}));
  const Buffer& target = target_of(*stage->block);
  const Buffer total = companion(stage, ".total");
  const Site* step = child_holding(*cut, stage);
  edits_[step->id()].after.push_back(over_elements(stage, step, [&](const Exprs& at, Exprs inside) {
    inside.push_back(lt(floor_mod((*cut)->loop->var, std::max<int64_t>(period, 1)), 1));
    return fold(total, target, at, inside);
  }));
  const Site* start = reduction_start(stage);
  edits_[start->id()].before.push_back(cleared(stage, total));
  edits_[start->id()].after.push_back(
      over_elements(stage, start, [&](const Exprs& at, const Exprs& inside) {
        return guarded(inside, Store{target, at, load(target, at) + load(total, at)});
      }));
}

void LongSums::plan(const Site* stage) {
  const Sites loops = reduction_loops(stage);
  if (!is_long(stage, loops)) return;
  const Block& block = *stage->block;
  Ref<Store> store(substitute(block.body, bindings_of(block)));
  Exprs conditions;
  store.edit().value = without_index_conditions(store->value, conditions);
  // Conditions become the bounds of loops, which a pass over all the elements would prevent.
  if (conditions.empty() || any_of(loops_around(stage), is_tensorized)) {
    plan(stage, loops);
    return;
  }
  append(conditions, conditions_of(block));
  compensate_each_term(stage, *store, conditions);
}

/// y += f(k) if c else 0    =>    if c: wide += f64(f(k));  and in the end, y += f32(wide)
void LongSums::add_in_f64(const Site* stage, const Store& store, const Exprs& conditions) {
  const Buffer wide = companion(stage, ".wide", DType::f64);
  const Site* start = reduction_start(stage);
  edits_[start->id()].before.push_back(cleared(stage, wide));
  Store into_wide = store;
  into_wide.buffer = wide;
  into_wide.value = widened_term(store.value);
  edits_[stage->id()].replacement = guarded(conditions, into_wide);
  edits_[start->id()].after.push_back(
      over_elements(stage, start, [&](const Exprs& at, const Exprs& inside) {
        const Expr sum = cast(DType::f64, load(store.buffer, at)) + load(wide, at);
        return guarded(inside, Store{store.buffer, at, cast(DType::f32, sum)});
      }));
}

/// y += f(k) if c else 0    =>    if c: (carry += f(k);  fold(y, carry))
void LongSums::compensate_each_term(const Site* stage, const Store& store,
                                    const Exprs& conditions) {
  const ScatterNest nest(stage, conditions);
  const auto is_shared = [](const Site* site) { return is_concurrent(site->loop->kind); };
  const double places = chain(stage, nest.addressed);
  const bool is_dense = places < kMaxExtent && places <= chain(stage, reduction_loops(stage));
  const bool has_wide_rows = !on_gpu_ && nest.has_whole_rows() &&
                             chain(stage, nest.columns) >= kNarrowestCounted &&
                             !any_of(nest.rows, is_shared);
  // For one term at a time, twice the digits cost less than a compensation.
  if (!on_gpu_ && store.buffer->dtype == DType::f32 && !nest.addressed.empty() && is_dense &&
      !has_wide_rows) {
    add_in_f64(stage, store, conditions);
    return;
  }
  if (!on_gpu_ && !nest.addressed.empty() && places <= kFewPlaces) {
    plan(stage, reduction_loops(stage));
    return;
  }

  const Buffer carry = companion(stage, ".carry");
  Store into_carry = store;
  into_carry.buffer = carry;
  const auto compensated = [&](const Exprs& when) {
    return seq({guarded(when, into_carry), fold(store.buffer, carry, store.indices, when)});
  };
  const Site* start = reduction_start(stage);
  std::vector<Stmt>& before = edits_[start->id()].before;
  Stmt& replacement = edits_[stage->id()].replacement;
  replacement = compensated(conditions);
  if (nest.addressed.empty() || outline_.stages(start).size() > 1 || (is_dense && !has_wide_rows)) {
    before.push_back(cleared(stage, carry));
    return;
  }
  // The time of an update must not depend on the size of its tensor.
  const Store clear = {carry, store.indices, zero_of(carry)};
  if (!has_wide_rows) {
    before.push_back(nest.around(guarded(conditions, clear)));
    return;
  }
  // Few rows take many terms, and a count finds them.
  const std::vector<Axis> axes = nest.row_axes();
  const Exprs row = mapped(axes, [](const Axis& axis) { return axis.binding; });
  const Buffer count(store.buffer->name + ".count", DType::i32, extents_of(axes));
  temps_.push_back({count});
  const Expr most = number(DType::i32, kShortChain);
  const Expr one = number(DType::i32, 1);
  const Exprs on_row = nest.row_conditions();
  // Guards are taken in any order, so none may read what another keeps in range.
  const Var terms = new_var("terms", DType::i32);
  const Expr counted = select(conjunction(on_row), load(count, row), zero_of(count));
  const auto also = [](Exprs all, const Expr& test) {
    all.push_back(test);
    return all;
  };
  Exprs becomes_long = also(on_row, eq(terms, most));
  append(becomes_long, conditions_of(*stage->block));
  before.push_back(nest.around_row(guarded(on_row, Store{count, row, zero_of(count)})));
  before.push_back(
      nest.around_row(Let{terms, counted,
                          seq({guarded(on_row, Store{count, row, min(terms, most) + one}),
                               nest.along_row(guarded(becomes_long, clear))})}));
  replacement = guarded(also(conditions, le(terms, most)), store);
  Surrounding& each_row = edits_[nest.row()->id()];
  each_row.lets.emplace_back(terms, counted);
  each_row.after.push_back(nest.along_row(compensated(also(conditions, lt(most, terms)))));
}

}  // namespace tw
