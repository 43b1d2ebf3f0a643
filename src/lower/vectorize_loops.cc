#include <algorithm>
#include <ranges>

#include "analysis/conditions.h"
#include "analysis/edges.h"
#include "analysis/find.h"
#include "analysis/value_range.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"
#include "lower/reducing_store.h"
#include "lower/vectors.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int kMostNestedMasks = 3;

/// The lanes that are on.
struct Mask {
  Expr lanes;           ///< Empty if all are.
  Expr of_statement;    ///< The same, before the choices of the formula.
  bool some_on = true;  ///< Whether it is known that not all are off.

  Expr with(const Expr& more) const {
    return lanes.defined() ? binary(BinaryOp::bit_and, lanes, more) : more;
  }
};

/// Fields that are cut from a narrow integer to become floats are cut after one widening, instead
/// of each being widened.
Expr unpacked_wide(DType type, const Expr& value) {
  const bool is_field =
      as_binary(value, BinaryOp::bit_and) != nullptr || as_binary(value, BinaryOp::shr) != nullptr;
  if (type != DType::f32 || !is_field || !holds_all(DType::i32, value.dtype())) return value;
  return widen_early(cast(DType::i32, value));
}

/// Whether a condition only compares floats. No subscript is in bounds because of such a one.
bool tests_floats(const Expr& condition) {
  if (const auto* inverse = condition.as<Unary>()) return tests_floats(inverse->a);
  const auto* node = condition.as<Binary>();
  if (node == nullptr) return false;
  return is_float(node->a.dtype()) ||
         (node->a.dtype() == DType::boolean && tests_floats(node->a) && tests_floats(node->b));
}

/// Whether the lanes that a choice sends elsewhere must not evaluate that side of it.
bool needs_mask(const Select& choice, const Expr& side) {
  return !tests_floats(choice.condition) || has_node<CheckedIndex>(side);
}

/// Whether `var` is only added to, converted and checked on its way into a subscript.
bool only_shifts(const Expr& e, const Var& var) {
  if (!uses(e, var) || e.same_as(var)) return true;
  bool shifts = e.as<Cast>() != nullptr || e.as<CheckedIndex>() != nullptr ||
                as_binary(e, BinaryOp::add) != nullptr || as_binary(e, BinaryOp::sub) != nullptr;
  each_child(e, [&](const Expr& child) { shifts = shifts && only_shifts(child, var); });
  return shifts;
}

/// How many choices by data stand one inside another, and mask what they read.
int depth_of_masks(const Expr& e) {
  int depth = 0;
  each_child(e, [&](const Expr& child) { depth = std::max(depth, depth_of_masks(child)); });
  const auto* choice = e.as<Select>();
  const bool masks =
      choice != nullptr && has_node<Load>(choice->condition) &&
      (needs_mask(*choice, choice->if_true) || needs_mask(*choice, choice->if_false));
  return depth + (masks ? 1 : 0);
}

/// Rewrites the body of one vectorized loop. An expression that is the same in all lanes stays
/// scalar.
class Vectorizer {
 public:
  /// `copies` is the unrolled loop whose whole body is the vectorized one, if there is such.
  Vectorizer(Var var, int lanes, Facts& facts, const For* copies = nullptr)
      : var_(std::move(var)), lanes_(lanes), facts_(facts), copies_(copies) {}

  Expr wide(const Expr& e, const Mask& mask) { return broadcast(expr(e, mask), lanes_); }

  /// The same for a whole formula. A mask holds its condition's loads, with their masks, so nested
  /// ones would grow exponentially. Their conditions are therefore added to `lets`.
  Expr formula(const Expr& e, const Mask& mask, Substitution& lets) {
    lets_ = depth_of_masks(e) > kMostNestedMasks ? &lets : nullptr;
    Expr vector = wide(e, mask);
    lets_ = nullptr;
    return vector;
  }

  Stmt stmt(Stmt s, const Mask& mask) {
    if (const auto* node = s.as<Store>()) {
      Substitution lets;
      Stmt vector = store(*node, mask, lets);
      return with_lets(lets, std::move(vector));
    }
    if (const auto* node = s.as<If>()) return branch(*node, mask);
    if (const auto* node = s.as<Allocate>()) return stmt_with_lanes(*node, mask);
    const Facts::Scope scope(facts_, s);
    return map_children(std::move(s), [&](Stmt child) { return stmt(std::move(child), mask); });
  }

 private:
  Expr expr(const Expr& e, const Mask& mask) {
    if (!uses(e, var_)) return uniform(e, mask);
    if (e.dtype() == DType::index) {
      if (Expr steps = as_ramp(e, mask); steps.defined()) return steps;
    }
    if (const auto* node = e.as<Unary>()) return unary(node->op, wide(node->a, mask));
    if (const auto* node = e.as<Binary>())
      return binary(node->op, wide(node->a, mask), wide(node->b, mask));
    if (const auto* node = e.as<Cast>())
      return cast(e.dtype(), wide(unpacked_wide(e.dtype(), node->value), mask));
    if (const auto* node = e.as<MulAdd>())
      return mul_add(wide(node->a, mask), wide(node->b, mask), wide(node->c, mask));
    if (const auto* node = e.as<Load>()) return read(*node, mask);
    if (const auto* node = e.as<CheckedIndex>()) {
      return checked_index(wide(node->value, mask), node->extent, node->place, mask.lanes);
    }
    const Select& choice = *e.as<Select>();
    Expr condition = expr(choice.condition, mask);
    // What has a name is evaluated first, where no scalar condition could guard it.
    if (lets_ != nullptr && depth_of_masks(e) > 0)
      condition = add_let(*lets_, "chosen", broadcast(std::move(condition), lanes_));
    if (condition.lanes() == 1)
      return select(condition, wide(choice.if_true, mask), wide(choice.if_false, mask));
    const auto side = [&](const Expr& value, const Expr& chosen) {
      return wide(value, needs_mask(choice, value)
                             ? Mask{mask.with(chosen), mask.of_statement, false}
                             : mask);
    };
    return select(condition, side(choice.if_true, condition),
                  side(choice.if_false, negation(condition)));
  }

  /// What no lane would have read must not be read on behalf of all.
  Expr uniform(const Expr& e, const Mask& mask) const {
    if (mask.some_on) return e;
    const auto may_fault = [&](const Load& node) {
      return !in_bounds(node.buffer, node.indices[0]);
    };
    const bool safe = !has_node<CheckedIndex>(e) && !any_node<Load>(e, may_fault);
    return safe ? e : select(any_lane(mask.lanes), e, number(e.type(), 0));
  }

  bool in_bounds(const Buffer& buffer, const Expr& index) const {
    return facts_.proves_in_range(index, buffer->shape[0]);
  }

  Expr as_ramp(const Expr& e, const Mask& mask) const {
    Linear base(e);
    const Linear moving =
        base.extract([&](const Linear::Term& term) { return uses(term.atom, var_); });
    const auto is_proportional = [&](const auto& self, const Expr& atom) -> bool {
      const Binary* both = as_binary(atom, BinaryOp::mul);
      if (both == nullptr) return atom.same_as(var_);
      return uses(both->a, var_) != uses(both->b, var_) &&
             self(self, uses(both->a, var_) ? both->a : both->b);
    };
    if (!all_of(moving.terms, [&](const Linear::Term& term) {
          return is_proportional(is_proportional, term.atom);
        })) {
      return {};
    }
    const Expr stride = simplify(substitute(moving.to_expr(), {{var_, 1}}));
    return ramp(uniform(base.to_expr(), mask), uniform(stride, mask), lanes_);
  }

  /// Whether each lane that runs the statement could read it, whatever the formula chooses.
  bool is_inside_for_statement(const Load& node) const {
    if (holds_data(node.indices[0])) return false;
    const Facts::Scope scope(facts_);
    facts_.bind(var_, lanes_);
    for (const Expr& condition : conditions_) facts_.assume(condition);
    return in_bounds(node.buffer, node.indices[0]);
  }

  /// Where the copies of the loop go on along one row that data has placed, they can share a test.
  std::vector<Expr> tests_of_all_copies(const Expr& index) const {
    const auto count = copies_ != nullptr ? as_int(copies_->extent) : std::nullopt;
    // At a fold, all the copies would be gathered for the sake of one.
    if (!count || !holds_data(index) || !only_shifts(index, var_)) return {};
    const Expr row = simplify(substitute(index, {{copies_->var, 0}}));
    const Expr own = substitute(row, {{var_, copies_->var * lanes_ + var_}});
    if (!equal(simplify(own), simplify(index))) return {};
    return straightened(row, var_, *count * lanes_).tests;
  }

  /// Where the lanes may or may not be evenly spaced, a test of the first and the last one decides.
  Expr read(const Load& node, const Mask& chosen) {
    // The reads of one element on several sides of a choice are then one read.
    const bool is_free = !chosen.some_on && is_inside_for_statement(node);
    const Mask mask = is_free ? Mask{chosen.of_statement, chosen.of_statement} : chosen;
    const Expr index = wide(node.indices[0], mask);
    Expr anywhere = read(node.buffer, index, mask);
    if (index.as<Ramp>() != nullptr) return anywhere;
    auto [line, tests] = straightened(node.indices[0], var_, lanes_);
    if (!tests.empty() && !mask.lanes.defined()) {
      if (std::vector<Expr> all = tests_of_all_copies(node.indices[0]); !all.empty())
        tests = std::move(all);
    }
    const Expr steps = tests.empty() ? Expr() : as_ramp(simplify(line), mask);
    if (!steps.defined()) return anywhere;
    Expr is_even = tests.back();
    for (const Expr& test : tests | std::views::reverse | std::views::drop(1))
      is_even = select(test, is_even, bool_imm(false));
    return select(uniform(is_even, mask), read(node.buffer, steps, mask), anywhere);
  }

  /// Lanes that are off may be read all the same where they are inside the buffer: a float that
  /// is not used cannot fault, nor can an integer that is not chosen.
  Expr read(const Buffer& buffer, const Expr& index, const Mask& mask) const {
    const auto* steps = index.as<Ramp>();
    const bool is_inside = mask.lanes.defined() && steps != nullptr &&
                           in_bounds(buffer, steps->base) &&
                           in_bounds(buffer, steps->base + steps->stride * (lanes_ - 1));
    if (!is_inside) return load(buffer, {index}, mask.lanes);
    return load(buffer, {index}, is_float(buffer->dtype) ? Expr() : mask.of_statement);
  }

  Stmt store(Store node, const Mask& mask, Substitution& lets) {
    if (!uses(node.indices[0], var_) && node.reducer != Reducer::none) {
      Expr terms = formula(node.value, mask, lets);
      const Expr identity = broadcast(identity_of(node.reducer, terms.dtype()), lanes_);
      if (mask.lanes.defined()) terms = select(mask.lanes, terms, identity);
      node.value = reduce_lanes(node.reducer, terms);
      return without_reducer(std::move(node));
    }
    const bool unmasked = node.speculative && uses(node.indices[0], var_);
    node.indices = {formula(node.indices[0], mask, lets)};
    node.value = formula(node.value, mask, lets);
    node.mask = unmasked ? Expr() : mask.lanes;
    return without_reducer(std::move(node));
  }

  Stmt branch(const If& node, const Mask& mask) {
    if (!uses(node.condition, var_)) {
      const auto arm = [&](const Stmt& body, bool holds) {
        const Facts::Scope scope(facts_);
        facts_.assume(node.condition, holds);
        return stmt(body, mask);
      };
      return If{node.condition, arm(node.then_body, true), arm(node.else_body, false)};
    }
    return seq({masked(node.condition, node.then_body, mask),
                masked(negation(node.condition), node.else_body, mask)});
  }

  Stmt masked(const Expr& condition, const Stmt& body, const Mask& mask) {
    if (!body.defined()) return {};
    const Expr lanes = mask.with(wide(condition, mask));
    const Mask inner = {lanes, lanes};
    // Under upper bounds alone, the first lane is on if any is.
    const bool first_decides =
        !mask.lanes.defined() && all_of(conjuncts(condition), [&](const Expr& part) {
          const auto bound = bound_on(part, var_);
          return !uses(part, var_) || (bound && bound->step < 0);
        });
    const Expr some_on = first_decides ? substitute(condition, {{var_, 0}}) : any_lane(inner.lanes);
    const Facts::Scope scope(facts_);
    facts_.assume(some_on);
    conditions_.push_back(condition);
    Stmt vector = stmt(body, inner);
    conditions_.pop_back();
    return If{some_on, std::move(vector), {}};
  }

  /// A buffer of one iteration becomes one of each lane, interleaved.
  Stmt stmt_with_lanes(Allocate node, const Mask& mask) {
    const Buffer narrow = node.buffer;
    node.buffer = Buffer(narrow->name, narrow->dtype, {narrow->shape[0] * lanes_});
    node.body = move_accesses(std::move(node.body), narrow, node.buffer,
                              [&](const Expr& index) { return index * lanes_ + var_; });
    node.body = stmt(std::move(node.body), mask);
    return node;
  }

  Var var_;
  int lanes_;
  Facts& facts_;
  const For* copies_;
  std::vector<Expr> conditions_;  // Those that the mask of the statement in hand is made of.
  Substitution* lets_ = nullptr;  // Where conditions go, if they get names.
};

Stmt vectorize(Stmt s, Facts& facts, const For* copies = nullptr) {
  if (s.as<Store>() != nullptr) return without_reducer(Ref<Store>(std::move(s)).take());
  const auto* loop = s.as<For>();
  if (loop != nullptr && loop->kind == LoopKind::vectorized)
    return Vectorizer(loop->var, static_cast<int>(*as_int(loop->extent)), facts, copies)
        .stmt(loop->body, {});
  const Facts::Scope scope(facts, s);
  if (loop != nullptr && loop->kind == LoopKind::unrolled) {
    For unrolled = *loop;
    unrolled.body = vectorize(loop->body, facts, loop);
    return unrolled;
  }
  if (s.as<If>() == nullptr)
    return map_children(std::move(s),
                        [&](Stmt child) { return vectorize(std::move(child), facts); });
  If branch = Ref<If>(std::move(s)).take();
  if (branch.else_body.defined()) branch.else_body = vectorize(std::move(branch.else_body), facts);
  facts.assume(branch.condition);
  if (branch.then_body.defined()) branch.then_body = vectorize(std::move(branch.then_body), facts);
  return branch;
}

}  // namespace

Expr any_lane(const Expr& mask) {
  return cast(DType::boolean, reduce_lanes(Reducer::max, cast(DType::u8, mask)));
}

Expr vectorize_expr(const Expr& e, const Var& var, int lanes, Facts& facts) {
  return Vectorizer(var, lanes, facts).wide(e, {});
}

Func vectorize_loops(Func func) {
  Facts facts(func);
  func.body = vectorize(std::move(func.body), facts);
  return func;
}

}  // namespace tw
