#include <array>
#include <optional>
#include <ranges>
#include <utility>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/demand.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "lower/passes.h"
#include "lower/surround.h"
#include "lower/tile_hull.h"
#include "support/lists.h"

namespace tw {
namespace {

bool is_constant(const Expr& e) { return e.as<IntImm>() != nullptr || e.as<FloatImm>() != nullptr; }

/// Names the data in the conditions of one stage. A depth is a number of loops around a place.
class Binder {
 public:
  Binder(const Outline& outline, const Site* stage, bool on_gpu, Surroundings& edits)
      : outline_(outline),
        stage_(stage),
        block_(*stage->block),
        loops_(loops_around(stage)),
        on_gpu_(on_gpu),
        edits_(edits) {}

  /// `earlier` are the conditions under which `value` is evaluated.
  Expr with_named_limits(const Expr& value, std::vector<Expr> earlier = {}) {
    const auto* choice = value.as<Select>();
    if (choice == nullptr) return value;
    const Facts facts = facts_on_axes(outline_.func(), block_);
    const auto& [condition, if_true, if_false] = *choice;
    if (!is_idle_side(if_false)) {
      const Expr opposite = as_index_comparison(negation(condition), facts);
      if (!opposite.defined() || !is_idle_side(if_true)) return value;
      return with_named_limits(select(opposite, if_false, if_true), std::move(earlier));
    }
    if (const auto* lazy = condition.as<Select>(); lazy != nullptr && is_const(lazy->if_false, 0)) {
      return with_named_limits(
          select(lazy->condition, select(lazy->if_true, if_true, if_false), if_false),
          std::move(earlier));
    }
    earlier.push_back(conjunction(mapped(conjuncts(condition), [&](const Expr& part) {
      const Expr comparison = holds_data(part) ? as_index_comparison(part, facts) : Expr();
      const auto form = comparison.defined()
                            ? named(difference_of(comparison), earlier, loops_.size())
                            : std::nullopt;
      if (!form) return part;
      return as_binary(comparison, BinaryOp::eq) != nullptr ? eq(form->to_expr(), 0)
                                                            : nonnegative(*form);
    })));
    return select(earlier.back(), with_named_limits(if_true, earlier), if_false);
  }

  /// A guard that holds for each tile which has an element where `demand` is at least 0, or empty.
  Expr guard_for(const Linear& demand) {
    // The initialiser and the accumulators take the guard too.
    const size_t start = std::ranges::find(loops_, reduction_start(stage_)) - loops_.begin();
    const auto form = named(demand, {}, start);
    if (!form) return {};
    Facts facts = facts_inside(outline_, stage_);
    const Sites tile = filtered(loops_, [](const Site* s) { return is_tile_loop(*s->loop); });
    return hull_over(iterators_of(tile), Linear(in_loops(form->to_expr())), facts);
  }

 private:
  struct Name {
    Var var;
    Expr value;
    size_t depth;
  };

  /// Other kinds of store gain only on a processor, from tiles that need no mask.
  bool is_idle_side(const Expr& side) const {
    return is_neutral(outline_.func(), store_of(block_), side) || (!on_gpu_ && is_constant(side));
  }

  Expr in_loops(const Expr& e) const {
    return without_unit_loops(substitute(e, bindings_of(block_)), stage_);
  }

  /// `form` with a variable for each atom of data, if all can be read at `deepest` or further out,
  /// and outside a loop that moves the rest.
  std::optional<Linear> named(Linear form, const std::vector<Expr>& earlier, size_t deepest) {
    const Linear data =
        form.extract([](const Linear::Term& term) { return holds_data(term.atom); });
    const size_t moved = depth_of(in_loops(form.to_expr()));
    std::vector<Name> names;
    for (const auto& [atom, factor] : data.terms) {
      Expr value = in_loops(evaluated_early(atom, earlier));
      const auto depth = depth_for(value);
      if (!depth || *depth > deepest || *depth >= moved) return std::nullopt;
      const auto known =
          std::ranges::find_if(names_, [&](const Name& name) { return equal(name.value, value); });
      if (known == names_.end()) names.push_back({new_var("limit"), std::move(value), *depth});
      form.add(known == names_.end() ? names.back().var : known->var, factor);
    }
    for (const Name& name : names)
      edits_[place_at(name.depth)->id()].lets.emplace_back(name.var, name.value);
    append(names_, names);
    return form;
  }

  /// `atom`, or 0 where it might read out of bounds, or fail a check that the stage does not make.
  Expr evaluated_early(const Expr& atom, const std::vector<Expr>& earlier) const {
    const bool is_safe =
        !has_node<CheckedIndex>(atom) && is_safe_anywhere(outline_.func(), block_, atom);
    Expr value = atom;
    for (const Expr& condition : std::views::reverse(earlier)) {
      if (!is_safe) value = select(condition, value, 0);
    }
    std::vector<Expr> inside;
    for (const Axis& axis : block_.axes) {
      if (uses(value, axis.var)) {
        append(inside, std::array{le(0, axis.var), lt(axis.var, axis.extent)});
      } else if (!is_safe) {
        inside.push_back(lt(0, axis.extent));
      }
    }
    // What is computed in these loops is there only where the stage needs it.
    if (local_depth(value)) {
      const size_t depth = std::max(depth_of(in_loops(value)), local_depth(value).value_or(0));
      for (const Expr& condition : conditions_of(block_)) {
        if (depth_of(in_loops(condition)) <= depth) inside.push_back(condition);
      }
    }
    return inside.empty() ? value : select(conjunction(inside), value, 0);
  }

  /// The depth of the innermost loop of the stage that also writes something which `e` reads.
  std::optional<size_t> local_depth(const Expr& e) const {
    std::optional<size_t> depth;
    visit<Load>(e, [&](const Load& read) {
      for (const Site* writer : outline_.writers(read.buffer)) {
        const Site* shared = common_loop({writer, stage_});
        if (shared != nullptr) depth = std::max(depth.value_or(0), loops_around(shared).size() + 1);
      }
    });
    return depth;
  }

  /// How far out an expression of the loops is in scope.
  size_t depth_of(const Expr& e) const {
    size_t depth = 0;
    for (size_t i = 0; i < loops_.size(); ++i) {
      if (uses(e, loops_[i]->loop->var)) depth = i + 1;
    }
    for (const Name& name : names_) {
      if (uses(e, name.var)) depth = std::max(depth, name.depth);
    }
    return depth;
  }

  std::optional<size_t> depth_for(const Expr& value) const {
    const std::optional<size_t> local = local_depth(value);
    size_t depth = std::max(depth_of(value), local.value_or(0));
    if (on_gpu_) {
      // Threads meet at barriers, so only a loop that one thread has to itself can end early.
      const Temp* temp = find_temp(outline_.func(), target_of(block_));
      if (local || (temp != nullptr && temp->scope >= Scope::shared)) return std::nullopt;
      for (size_t i = 0; i < loops_.size(); ++i) {
        if (i == 0 || is_bound(loops_[i]->loop->kind) || outline_.stages(loops_[i]).size() > 1)
          depth = std::max(depth, i + 1);
      }
    }
    if (any_of(std::span(loops_).first(depth), is_vectorized)) return std::nullopt;
    return depth;
  }

  const Site* place_at(size_t depth) const {
    return depth < loops_.size() ? loops_[depth] : stage_;
  }

  const Outline& outline_;
  const Site* stage_;
  const Block& block_;
  Sites loops_;
  bool on_gpu_;
  Surroundings& edits_;
  std::vector<Name> names_;
};

}  // namespace

Func bind_limits(Func func, const Target& target) {
  if (!has_node<Select>(func.body)) return func;
  Surroundings edits;
  {
    const Outline outline(func);
    auto demand = target.gpu ? std::map<BlockId, std::vector<Linear>>() : demand_of(outline);
    for (const Site* stage : outline.stages()) {
      Binder binder(outline, stage, target.gpu.has_value(), edits);
      Block block = *stage->block;
      Store store = store_of(block);
      if (!is_sort(store.reducer)) store.value = binder.with_named_limits(store.value);
      block.body = std::move(store);
      for (const Linear& form : demand[block.id]) {
        if (Expr guard = binder.guard_for(form); guard.defined())
          block.guard.push_back(std::move(guard));
      }
      edits[stage->id()].replacement = std::move(block);
    }
  }
  func.body = surround(std::move(func.body), std::move(edits));
  return func;
}

}  // namespace tw
