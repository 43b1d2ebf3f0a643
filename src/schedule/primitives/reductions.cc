// Primitives that restructure a reduction.
#include "analysis/conditions.h"
#include "analysis/terms.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "schedule/editor.h"
#include "schedule/nests.h"
#include "schedule/primitives.h"
#include "support/lists.h"

namespace tw {
namespace {

void require_reduction(const Site* stage) {
  if (!reduces(*stage->block)) refuse(stage, "'{}' is not a reduction", stage->name());
  if (is_sort(store_of(*stage->block).reducer))
    refuse(stage, "'{}' is a sort, which has no partial results", stage->name());
}

/// The store's value where all the conditions hold, and elsewhere what changes nothing.
Expr neutral_unless(const std::vector<Expr>& conditions, const Store& store) {
  if (conditions.empty()) return store.value;
  return select(conjunction(conditions), store.value,
                identity_of(store.reducer, store.buffer->dtype));
}

/// Each reduction loop becomes an axis, and what was a guard on them a choice of the identity:
/// the new block then means the same in any loops.
Block partial_stage(const Outline& outline, const Site* stage, const Site* factored,
                    const Buffer& partial, int64_t position) {
  const Block& old = *stage->block;
  Block result{.id = new_block_id(), .name = partial->name, .guard = spatial_guard_of(stage)};
  result.axes = axes_of(old, AxisKind::spatial);
  Substitution loops_to_axes;
  for (const Site* site : reduction_loops(stage)) {
    const bool is_factored = site == factored;
    const Axis axis = {new_var(site->name()), site->loop->extent,
                       is_factored ? AxisKind::spatial : AxisKind::reduction, site->loop->var};
    result.axes.insert(is_factored ? result.axes.begin() + position : result.axes.end(), axis);
    loops_to_axes.emplace_back(site->loop->var, axis.var);
  }
  std::vector<Expr> conditions = filtered(old.guard, [&](const Expr& condition) {
    return !any_of(result.guard, [&](const Expr& kept) { return kept.same_as(condition); });
  });
  Substitution old_axes;
  for (const Axis& axis : axes_of(old, AxisKind::reduction)) {
    conditions.push_back(lt(axis.binding, axis.extent));
    old_axes.emplace_back(axis.var, axis.binding);
  }
  const Store& store = store_of(old);
  Facts facts = facts_on_axes(outline.func(), result);
  const Expr value =
      substitute(substitute(neutral_unless(conditions, store), old_axes), loops_to_axes);
  result.body = Store{partial, indices_of(axes_of(result, AxisKind::spatial)),
                      simplify(value, facts), store.reducer};
  return result;
}

Block combining_stage(Block block, const Buffer& partial, int64_t position) {
  block.axes = axes_of(block, AxisKind::spatial);
  std::vector<Expr> indices = indices_of(block.axes);
  block.axes.push_back({new_var("part"), partial->shape[position], AxisKind::reduction});
  indices.insert(indices.begin() + position, block.axes.back().var);
  Store store = store_of(block);
  store.value = load(partial, std::move(indices));
  block.body = std::move(store);
  return block;
}

/// Two factors whose product is exactly `term`, and are its own wherever it is a product.
std::pair<Expr, Expr> as_product(const Expr& term) {
  if (auto factors = factors_of(term)) return *std::move(factors);
  const auto* choice = term.as<Select>();
  if (choice == nullptr || !may_be_product(term)) return {term, number(term.type(), 1)};
  const auto [a, b] = as_product(choice->if_true);
  const auto [c, d] = as_product(choice->if_false);
  return {select(choice->condition, a, c), select(choice->condition, b, d)};
}

/// `total` after one more term, rounded as a loop would round it.
Expr with_term(Reducer reducer, Expr total, const Expr& term) {
  if (reducer != Reducer::sum || !may_be_product(term))
    return binary(operator_of(reducer), std::move(total), term);
  const auto [a, b] = as_product(term);
  return mul_add(a, b, std::move(total));
}

std::vector<Expr> padded_shape(const std::vector<Expr>& indices, const Buffer& buffer,
                               const Block& padded) {
  std::vector<Expr> shape = buffer->shape;
  for (size_t d = 0; d < shape.size(); ++d) {
    for (const Axis& axis : padded.axes) {
      if (axis.var.same_as(indices[d])) shape[d] = axis.extent;
    }
  }
  return shape;
}

/// The block's value over padded copies, whose stages are added to `copies`.
Expr read_padded(Editor& editor, const Site* stage, const Block& padded,
                 const std::vector<Axis>& grown, std::vector<Block>& copies) {
  std::vector<std::pair<Expr, Expr>> done;
  return rewrite<Load>(store_of(padded).value, [&](Ref<Load> read) -> Expr {
    if (!uses_any(read, grown)) return read;
    for (const auto& [before, after] : done) {
      if (equal(before, read)) return after;
    }
    const Buffer& source = read->buffer;
    const Buffer copy = editor.add_temp(source->name + "_pad", source->dtype,
                                        padded_shape(read->indices, source, padded), Scope::global);
    copies.push_back(new_stage(copy, [&](const std::vector<Expr>& at) {
      std::vector<Expr> inside;
      for (size_t d = 0; d < at.size(); ++d) {
        if (!contains_equal(indices_of(padded.axes), read->indices[d])) {
          if (as_int(read->indices[d])) continue;
          refuse(stage, "'{}' is not indexed by bare axes; reindex it first", source->name);
        }
        inside.push_back(lt(at[d], source->shape[d]));
        for (const Axis& axis : grown) {
          if (axis.var.same_as(read->indices[d])) inside.push_back(lt(at[d], axis.extent));
        }
      }
      return select(conjunction(inside), load(source, at), number(source->dtype, 0));
    }));
    return done.emplace_back(read, load(copy, read->indices)).second;
  });
}

/// Zeros are neutral only in a sum of products whose every factor is padded: 0 * inf is not 0.
std::vector<Expr> terms_to_mask(const Store& store, const std::vector<Axis>& grown) {
  const auto vanishes = [](const auto& self, const Expr& e, const Var& var) -> bool {
    if (const auto* conversion = e.as<Cast>()) return self(self, conversion->value, var);
    const Binary* both = as_binary(e, BinaryOp::mul);
    if (both != nullptr) return self(self, both->a, var) && self(self, both->b, var);
    return e.as<Load>() != nullptr && uses(e, var);
  };
  std::vector<Expr> conditions;
  for (const Axis& axis : grown) {
    if (axis.kind == AxisKind::reduction &&
        (store.reducer != Reducer::sum || !vanishes(vanishes, store.value, axis.var))) {
      conditions.push_back(lt(axis.var, axis.extent));
    }
  }
  return conditions;
}

}  // namespace

BlockRef prim::DecomposeReduction::apply(Editor& editor) const {
  const Site* stage = editor.stage_in(block);
  const Site* site = editor.loop(loop);
  require_reduction(stage);
  require_sole_writer(editor.outline(), stage);
  if (!site->holds(reduction_start(stage))) {
    refuse(
        site,
        "this loop is not at or outside the outermost reduction loop of '{}'; choose one that is",
        stage->name());
  }
  const BlockId id = new_block_id();
  Stmt nest = initialiser_of(stage, site, id, editor.unused_name(stage->name() + "_init"));
  editor.edit_block(stage, [](Block& b) { b.role = BlockRole::update; });
  editor.insert_before(site, std::move(nest));
  Editor::require(check_reduction(editor.outline(), editor.now(stage)));
  editor.check_loops();
  return editor.handle(id);
}

BlockRef prim::Rfactor::apply(Editor& editor) const {
  const Outline& outline = editor.outline();
  const Site* site = editor.loop(loop);
  const Sites stages = filtered(outline.stages(site), [&](const Site* s) {
    return drives(site->loop->var, *s->block, AxisKind::reduction);
  });
  if (stages.size() != 1)
    refuse(site, "it is a reduction loop of {} blocks, and must be of one", stages.size());
  const Site* stage = stages[0];
  require_reduction(stage);
  // A scatter has an initialiser of its own from the start.
  if (outline.definers(target_of(*stage->block)).size() > 1 ||
      limits_of(editor.func(), *stage->block).empty()) {
    require_sole_writer(outline, stage);
  }
  const Buffer& buffer = target_of(*stage->block);
  // The room of a ragged range that no tensor bounds is of this order.
  if (as_int(site->loop->extent).value_or(0) > std::numeric_limits<int32_t>::max())
    refuse(site, "it has too many iterations for each to have a result of its own");
  const int64_t rank = std::ssize(buffer->shape);
  if (factor_axis < -rank - 1 || factor_axis > rank) {
    refuse(stage, "factor_axis must be from {} to {}, not {}", -rank - 1, rank, factor_axis);
  }
  const int64_t position = factor_axis < 0 ? factor_axis + rank + 1 : factor_axis;
  std::vector<Expr> shape = buffer->shape;
  shape.insert(shape.begin() + position, site->loop->extent);
  const Buffer partial = editor.add_temp(buffer->name + "_rf", buffer->dtype, shape, Scope::global);

  const Block first = partial_stage(outline, stage, site, partial, position);
  const Site* shared = innermost_shared(outline.definers(buffer), outline.readers(buffer));
  editor.replace(stage, first);
  place_after_producers(editor, combining_stage(*stage->block, partial, position), shared, true);
  editor.check_stages({first.id, stage->block->id});
  return editor.handle(first.id);
}

void prim::ExpandReduction::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  require_reduction(stage);
  require_sole_writer(editor.outline(), stage);
  require_plain_nest(editor.outline(), stage);
  Block expanded = *stage->block;
  Store store = store_of(expanded);
  std::vector<Expr> terms = {store.value};
  for (const Axis& axis : axes_of(expanded, AxisKind::reduction)) {
    const int64_t count = as_int(axis.extent).value_or(0);
    if (count < 1 || count > kMostTerms / std::ssize(terms)) {
      refuse(stage, "'{}' does not have a fixed number of terms, from 1 to {}; unroll its loops",
             stage->name(), kMostTerms);
    }
    for (const Expr& term : std::exchange(terms, {})) {
      for (int64_t k = 0; k < count; ++k) terms.push_back(substitute(term, {{axis.var, k}}));
    }
  }
  const Reducer reducer = std::exchange(store.reducer, Reducer::none);
  // Only a sum of floats feels its identity, which turns -0 into 0.
  const bool keeps_identity = reducer == Reducer::sum && is_float(store.value.dtype());
  Expr total = keeps_identity ? identity_of(reducer, store.value.dtype()) : Expr();
  for (const Expr& term : terms) total = total.defined() ? with_term(reducer, total, term) : term;
  expanded.axes = axes_of(expanded, AxisKind::spatial);
  Facts facts = facts_on_axes(editor.func(), expanded);
  store.value = simplify(std::move(total), facts);
  expanded.body = std::move(store);
  editor.replace(reduction_start(stage), expanded);
  editor.check_stages({expanded.id});
}

void prim::PadEinsum::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  const Block& old = *stage->block;
  if (reduces(old)) require_reduction(stage);
  if (contains(sources_of(old), target_of(old))) refuse(stage, "'{}' reads itself", old.name);
  require_sole_writer(editor.outline(), stage);
  require_plain_nest(editor.outline(), stage);
  if (padding.size() != old.axes.size() ||
      !all_of(padding, [](int64_t n) { return n >= 1 && n <= 4096; })) {
    refuse(stage, "padding must be {} numbers from 1 to 4096, one for each axis", old.axes.size());
  }
  Facts facts(editor.func());
  Block padded = old;
  std::vector<Axis> grown;  // With their old extents.
  for (size_t i = 0; i < padding.size(); ++i) {
    const Expr extent = simplify(ceil_div(old.axes[i].extent, padding[i]) * padding[i], facts);
    if (Linear(extent) == Linear(old.axes[i].extent)) continue;
    padded.axes[i].extent = extent;
    grown.push_back(old.axes[i]);
  }
  if (grown.empty()) return;
  if (has_node<CheckedIndex>(old.body))
    refuse(stage, "'{}' has an index that is checked at run time", old.name);

  std::vector<Block> copies;
  Store store = store_of(old);
  store.value = read_padded(editor, stage, padded, grown, copies);
  store.value = neutral_unless(terms_to_mask(store, grown), store);
  const Buffer target = store.buffer;
  const auto shape = padded_shape(store.indices, target, padded);
  if (grown[0].kind == AxisKind::spatial) {
    store.buffer = editor.add_temp(target->name + "_pad", target->dtype, shape, Scope::global);
  }
  const Buffer written = store.buffer;
  padded.body = std::move(store);
  // A condition that kept a read in bounds need not do so on the larger domain.
  for (const Load* read : loads_of(padded)) {
    if (is_always_in_bounds(editor.func(), padded, *read)) continue;
    refuse(stage, "the read of '{}' is in bounds only by a condition; split without padding",
           read->buffer->name);
  }

  editor.replace(stage, padded);
  const Sites loops = loops_around(stage);
  for (size_t i = 0; i < loops.size(); ++i) {
    editor.edit_loop(loops[i], [&](For& loop) { loop.extent = padded.axes[i].extent; });
  }
  for (const Block& copy : copies) place_before_readers(editor, copy, nullptr, true);
  if (written == target) return;
  Block crop = new_stage(target, [&](const std::vector<Expr>& at) { return load(written, at); });
  crop.name = written->name;
  place_after_producers(editor, crop, nullptr, true);
}

}  // namespace tw
