#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/edges.h"
#include "analysis/find.h"
#include "analysis/outline.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "lower/surround.h"
#include "lower/tile_hull.h"
#include "support/lists.h"

namespace tw {
namespace {

/// The value of a stage with the interior first in each choice that its lanes move.
Expr with_interiors(const Func& func, const Block& block, const std::vector<Axis>& lanes) {
  const Store& store = store_of(block);
  const Edges edges(func, block);
  const auto subscript = [&](const Expr& index) {
    if (!uses_any(index, lanes)) return index;
    const auto [value, conditions] = edges.interior_of(index);
    return conditions.empty() ? index : select(conjunction(conditions), value, index);
  };
  return rewrite_exprs(store.value, [&](Expr e) -> Expr {
    if (const auto* read = e.as<Load>())
      return load(read->buffer, mapped(read->indices, subscript));
    const auto* choice = e.as<Select>();
    if (choice == nullptr || e.dtype() == DType::index || e.dtype() == DType::boolean ||
        !uses_any(choice->condition, lanes)) {
      return e;
    }
    const auto side = edges.usual_side(choice->condition);
    if (!side) return e;
    const Expr inside = conjunction(side->conditions);
    if (side->holds) return select(inside, choice->if_true, choice->if_false);
    // As it stands, such a one narrows its loops.
    if (is_neutral(func, store, choice->if_false)) return e;
    return select(inside, choice->if_false, choice->if_true);
  });
}

/// Whether a subscript in `loop` has an edge that moves with it, at a place that unrolling would
/// not settle.
bool moves_open_edge(const For& loop, std::vector<Var> tile) {
  visit<For>(loop.body, [&](const For& inner) { tile.push_back(inner.var); });
  const auto is_open = [&](const Select& choice) {
    return any_of(conjuncts(choice.condition), [&](const Expr& condition) {
      return bound_on(condition, loop.var) && uses(choice.if_false, tile.back()) &&
             any_of(variables_of(condition), [&](const Var& var) { return !contains(tile, var); });
    });
  };
  return any_node<Load>(
      loop.body, [&](const Load& read) { return any_node<Select>(read.indices[0], is_open); });
}

Stmt roll_at_edges(Stmt s, std::vector<Var> tile) {
  const auto* loop = s.as<For>();
  if (loop != nullptr && (loop->kind == LoopKind::vectorized || loop->intrinsic != nullptr))
    return s;
  if (loop != nullptr && is_tile_loop(*loop)) tile.push_back(loop->var);
  // Accumulators stay in registers only if each has a place that is a constant.
  const auto picks_accumulator = [&](const Store& store) {
    return store.reducer != Reducer::none && uses(store.indices[0], loop->var);
  };
  // And only so do lanes that a quotient spreads have a known pattern.
  const auto divides = [&](const Binary& node) {
    return node.op == BinaryOp::floor_div && uses(node.a, loop->var);
  };
  if (loop != nullptr && loop->kind == LoopKind::unrolled && moves_open_edge(*loop, tile) &&
      !any_node<Binary>(s, divides) && !any_node<Store>(s, picks_accumulator)) {
    Ref<For> rolled(std::move(s));
    rolled.edit().kind = LoopKind::serial;
    s = std::move(rolled);
  }
  return map_children(std::move(s),
                      [&](Stmt child) { return roll_at_edges(std::move(child), tile); });
}

}  // namespace

Func split_edges(Func func) {
  Surroundings edits;
  {
    const Outline outline(func);
    for (const Site* stage : outline.stages()) {
      const Sites loops = loops_around(stage);
      const auto vector = std::ranges::find_if(loops, is_vectorized);
      Block block = *stage->block;
      Store store = store_of(block);
      if (vector == loops.end() || any_of(loops, is_tensorized) || is_sort(store.reducer)) continue;
      const auto has_lanes = [&](const Axis& axis) {
        return uses(axis.binding, (*vector)->loop->var);
      };
      store.value = with_interiors(func, block, filtered(block.axes, has_lanes));
      block.body = std::move(store);
      edits[stage->id()].replacement = std::move(block);
    }
  }
  func.body = surround(std::move(func.body), std::move(edits));
  return func;
}

Func roll_edges(Func func) {
  func.body = roll_at_edges(std::move(func.body), {});
  return func;
}

}  // namespace tw
