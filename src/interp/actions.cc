#include "interp/actions.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "interp/live_range.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw::interp {
namespace {

using Kind = Action::Kind;

bool binds(const Block& block, AxisKind kind, const Var& loop) {
  return any_of(block.axes,
                [&](const Axis& axis) { return axis.kind == kind && uses(axis.binding, loop); });
}

/// The nest that sets to the identity what `block` will update inside `path`: the loops and tiles
/// around it, from its outermost reduction loop inwards.
Stmt initialiser(const Block& block, std::span<const Stmt> path) {
  // A reduction loop is left out, unless it also helps to say which elements there are.
  std::vector<Var> dropped;
  std::vector<Expr> kept_extents;
  for (const Stmt& place : std::views::reverse(path)) {
    const auto* loop = place.as<For>();
    if (loop == nullptr) continue;
    const bool picks_elements =
        binds(block, AxisKind::spatial, loop->var) ||
        any_of(kept_extents, [&](const Expr& extent) { return uses(extent, loop->var); });
    if (binds(block, AxisKind::reduction, loop->var) && !picks_elements) {
      dropped.push_back(loop->var);
    } else {
      kept_extents.push_back(loop->extent);
    }
  }
  const auto remaining = [&](const std::vector<Expr>& guard) {
    return filtered(guard, [&](const Expr& term) {
      return !any_of(dropped, [&](const Var& var) { return uses(term, var); });
    });
  };

  const Store& store = store_of(block);
  Stmt nest = Block{
      .role = BlockRole::init,
      .axes = filtered(block.axes, [](const Axis& axis) { return axis.kind == AxisKind::spatial; }),
      .guard = remaining(block.guard),
      .body = Store{store.buffer, store.indices, identity_of(store.reducer, store.buffer->dtype)}};
  for (const Stmt& place : std::views::reverse(path)) {
    if (const auto* tile = place.as<Block>()) {
      nest = Block{.role = BlockRole::tile, .guard = remaining(tile->guard), .body = nest};
    } else if (const auto* loop = place.as<For>(); !contains(dropped, loop->var)) {
      nest = For{loop->var, loop->extent, LoopKind::serial, std::move(nest)};
    }
  }
  return nest;
}

/// Whether it is the loop over the places of a sort.
bool is_sort_loop(const For& loop) {
  const auto* terms = loop.body.as<For>();
  const auto* block = terms != nullptr ? terms->body.as<Block>() : nullptr;
  return block != nullptr && block->role != BlockRole::tile && is_sort(store_of(*block).reducer);
}

class ActionMaker {
 public:
  explicit ActionMaker(Slots& slots) : slots_(slots) {}

  Action action_of(const Stmt& s) {
    if (!s.defined()) return {};
    switch (s.kind()) {
      case NodeKind::For: return loop(s);
      case NodeKind::Block: return block(s);
      case NodeKind::Store: return store(*s.as<Store>());
      case NodeKind::Seq:
        return {.body = mapped(s.as<Seq>()->stmts,
                               [&](const Stmt& inner) { return action_of(inner); })};
      case NodeKind::If: {
        // The condition is evaluated once, since a branch may change what it reads.
        const If& node = *s.as<If>();
        const Var holds = new_var("condition", DType::boolean);
        const auto branch = [](const Expr& condition, const Stmt& body) -> Stmt {
          return Block{.role = BlockRole::tile, .guard = {condition}, .body = body};
        };
        return action_of(
            Let{holds, node.condition,
                seq({branch(holds, node.then_body), branch(negation(holds), node.else_body)})});
      }
      case NodeKind::Let: {
        const Let& node = *s.as<Let>();
        Action action = headed(Kind::let, node.value, node.var);
        action.body.push_back(action_of(node.body));
        return action;
      }
      case NodeKind::Allocate: {
        const Allocate& node = *s.as<Allocate>();
        Action action{Kind::allocate, slots_.slot_of(node.buffer)};
        action.body.push_back(action_of(node.body));
        return action;
      }
      case NodeKind::Team: return action_of(s.as<Team>()->body);
      default: return {};  // A prefetch has no effect.
    }
  }

 private:
  /// An action that binds `var` to something that follows from `value`.
  Action headed(Kind kind, const Expr& value, const Var& var) {
    Action action{kind};
    action.operands.push_back(slots_.compile(value));
    action.slot = slots_.bind(var);
    return action;
  }

  /// Leaves out the iterations that do nothing, where the loop is an axis of the one block in it.
  LiveRange range_of(const For& loop) const {
    std::vector<Var> inner = {loop.var};
    const Stmt* body = &loop.body;
    for (; const auto* next = body->as<For>(); body = &next->body) inner.push_back(next->var);
    const auto* block = body->as<Block>();
    LiveRange whole = {0, loop.extent};
    if (block == nullptr || block->role == BlockRole::tile) return whole;
    const auto reduces = [&](const Stmt& place) {
      return place.as<For>() != nullptr && binds(*block, AxisKind::reduction, place.as<For>()->var);
    };
    // Outside its reduction loops, a block also initialises its elements.
    if (block->role != BlockRole::update && !binds(*block, AxisKind::reduction, loop.var) &&
        !any_of(path_, reduces))
      return whole;

    const auto own = std::ranges::find_if(
        block->axes, [&](const Axis& a) { return a.binding.same_as(loop.var); });
    if (own == block->axes.end()) return whole;
    const auto is_inner = [&](const Expr& e) {
      return any_of(inner, [&](const Var& var) { return uses(e, var); });
    };
    std::vector<Var> unknown;
    Substitution known;
    std::vector<Expr> inside = filtered(block->guard, [&](const Expr& e) { return !is_inner(e); });
    for (const Axis& axis : block->axes) {
      if (is_inner(axis.binding)) {
        unknown.push_back(axis.var);
      } else {
        known.emplace_back(axis.var, axis.binding);
        inside.insert(inside.end(), {le(0, axis.binding), lt(axis.binding, axis.extent)});
      }
    }
    const auto live = live_range(*block, own->var, unknown);
    if (!live) return whole;
    const auto guarded = [&](const Expr& e) {
      return select(conjunction(inside), substitute(e, known), 0);
    };
    return {guarded(live->first), min(guarded(live->end), loop.extent)};
  }

  Action loop(const Stmt& s) {
    const For& node = *s.as<For>();
    const auto [first, end] = range_of(node);
    Action action = headed(is_sort_loop(node) ? Kind::sort : Kind::loop, end, node.var);
    action.operands.push_back(slots_.compile(first));
    action.loop_kind = node.kind;
    action.name = node.var->name;
    std::vector<Stmt> initialisers;
    action.body.push_back(plan_inside(s, node.body, &initialisers));
    if (initialisers.empty()) return action;
    Action both = {.body = mapped(initialisers, [&](const Stmt& nest) { return action_of(nest); })};
    both.body.push_back(std::move(action));
    return both;
  }

  Action plan_inside(const Stmt& parent, const Stmt& body, std::vector<Stmt>* initialisers) {
    path_.push_back(parent);
    initialisers_.push_back(initialisers);
    Action action = action_of(body);
    initialisers_.pop_back();
    path_.pop_back();
    return action;
  }

  Action block(const Stmt& s) {
    const Block& node = *s.as<Block>();
    Action both;
    if (node.role == BlockRole::compute && store_of(node).reducer != Reducer::none &&
        !is_sort(store_of(node).reducer)) {
      const auto outermost = std::ranges::find_if(path_, [&](const Stmt& place) {
        const auto* around = place.as<For>();
        return around != nullptr && binds(node, AxisKind::reduction, around->var);
      });
      Stmt nest = initialiser(node, {outermost, path_.end()});
      if (outermost == path_.end()) {
        both.body.push_back(action_of(nest));
      } else {
        initialisers_[outermost - path_.begin()]->push_back(std::move(nest));
      }
    }

    Action action{Kind::guard};
    action.operands = mapped(node.guard, [&](const Expr& term) { return slots_.compile(term); });
    Action* innermost = &action;
    for (const Axis& axis : node.axes) {
      innermost = &innermost->body.emplace_back(headed(Kind::axis, axis.binding, axis.var));
      innermost->extent = slots_.extent(axis.extent);
    }
    innermost->body.push_back(plan_inside(s, node.body, nullptr));
    if (both.body.empty()) return action;
    both.body.push_back(std::move(action));
    return both;
  }

  Action store(const Store& node) {
    Action action{Kind::store, slots_.slot_of(node.buffer)};
    action.operands =
        mapped(node.indices, [&](const Expr& index) { return slots_.compile(index); });
    action.operands.push_back(slots_.compile(node.value));
    action.reducer = node.reducer;
    return action;
  }

  Slots& slots_;
  std::vector<Stmt> path_;                        // The loops and blocks around this place.
  std::vector<std::vector<Stmt>*> initialisers_;  // For each loop among them, what runs before it.
};

}  // namespace

Action action_of(const Stmt& body, Slots& slots) { return ActionMaker(slots).action_of(body); }

}  // namespace tw::interp
