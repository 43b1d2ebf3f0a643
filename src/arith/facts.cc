#include "arith/facts.h"

#include <algorithm>
#include <ranges>

#include "arith/elimination.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

// A proof looks no further than this many atoms from its goal.
constexpr size_t kMostAtoms = 32;
// A bound this far out only makes elimination overflow.
constexpr int64_t kLargestUsefulBound = int64_t{1} << 50;

bool is_index_equality(const Binary& node) {
  return (node.op == BinaryOp::eq || node.op == BinaryOp::ne) && node.a.type() == DType::index;
}

}  // namespace

void each_consequence(const Expr& condition, bool holds, FunctionRef<void(const Expr&, bool)> f) {
  const Binary* both = as_binary(condition, holds ? BinaryOp::bit_and : BinaryOp::bit_or);
  const auto* lazy = condition.as<Select>();
  if (const auto* inverse = condition.as<Unary>()) {
    each_consequence(inverse->a, !holds, f);
  } else if (both != nullptr) {
    each_consequence(both->a, holds, f);
    each_consequence(both->b, holds, f);
  } else if (lazy != nullptr && is_const(holds ? lazy->if_false : lazy->if_true, holds ? 0 : 1)) {
    // A lazy `and` that holds, or a lazy `or` that does not.
    each_consequence(lazy->condition, holds, f);
    each_consequence(holds ? lazy->if_true : lazy->if_false, holds, f);
  } else {
    f(condition, holds);
  }
}

Facts::Facts(const Func& func) {
  if (func.sizes.empty()) return;
  for (const Size& size : func.sizes) {
    sizes_.push_back(size.var);
    bind(size.var, Interval{size.lo, size.hi});
  }
  // A call checks the extents of its tensors.
  for (const Param& param : func.params) {
    for (const Expr& extent : param.buffer->shape) assume_nonnegative(Linear(extent));
  }
}

void Facts::bind(const Var& var, Interval range) { ranges_.push_back({var, range}); }

void Facts::bind(const Var& var, const Expr& extent) {
  const int64_t most = bounds(extent).hi;
  bind(var, Interval{0, most == Interval::kHighest ? most : std::max<int64_t>(most, 1) - 1});
  if (as_int(extent)) return;
  const Linear count(extent);
  assume_nonnegative(count + -1);
  assume_nonnegative(count - Linear(var) + -1);
  // An extent that is kept from being negative has no points where that matters.
  if (const Binary* floor = as_binary(extent, BinaryOp::max);
      floor != nullptr && is_const(floor->b, 0))
    assume_nonnegative(Linear(floor->a) - Linear(var) + -1);
}

void Facts::assume(const Expr& condition, bool holds) {
  if (condition.lanes() != 1) return;
  each_consequence(condition, holds, [&](const Expr& part, bool is_true) {
    if (const auto slack = slack_of(part)) assume_nonnegative(is_true ? *slack : *slack * -1 + -1);
    const auto* node = part.as<Binary>();
    if (node == nullptr || !is_index_equality(*node)) return;
    const Linear difference = Linear(node->a) - Linear(node->b);
    const bool same = is_true == (node->op == BinaryOp::eq);
    for (const Linear& side : {difference, difference * -1}) {
      if (same || proves_nonnegative(side)) assume_nonnegative(side + (same ? 0 : -1));
    }
  });
}

void Facts::assume_nonnegative(const Linear& form) {
  if (form.is_constant() || bounds(form).lo >= 0) return;
  Linear fact = reduced(form);
  const auto [atom, factor] = fact.terms[0];
  if (fact.terms.size() == 1) {
    const Interval learned =
        factor > 0 ? Interval{.lo = -fact.constant} : Interval{.hi = fact.constant};
    const Interval both = intersection(bounds(atom), learned);
    // Code under a contradiction never runs, so anything may be believed there.
    if (both.lo <= both.hi) ranges_.push_back({atom, both});
    if (atom.as<Variable>() != nullptr) return;
  }
  if (!contains(relations_, fact)) relations_.push_back(std::move(fact));
}

Interval Facts::bounds(const Expr& e) const {
  if (const auto value = as_int(e)) return Interval::point(*value);
  const Interval derived = bounds_by_kind(e);
  const bool is_variable = e.kind() == NodeKind::Variable;
  for (const Range& range : std::views::reverse(ranges_)) {
    if (is_variable ? !range.atom.same_as(e) : !equal(range.atom, e)) continue;
    const Interval both = intersection(derived, range.interval);
    return both.lo <= both.hi ? both : range.interval;
  }
  return derived;
}

Interval Facts::bounds_by_kind(const Expr& e) const {
  if (e.dtype() != DType::index) return {};
  if (const auto* node = e.as<Binary>()) {
    const Interval a = bounds(node->a);
    const Interval b = bounds(node->b);
    return node->op == BinaryOp::bit_xor ? combined_bits(a, b) : arithmetic_range(node->op, a, b);
  }
  if (const auto* node = e.as<ThreadIndex>()) {
    return {0, std::max<int64_t>(bounds(node->extent).hi, 1) - 1};
  }
  if (const auto* node = e.as<Select>()) return hull(bounds(node->if_true), bounds(node->if_false));
  if (const auto* node = e.as<Broadcast>()) return bounds(node->value);
  if (const auto* node = e.as<Ramp>()) {
    return bounds(node->base) + bounds(node->stride) * Interval{0, e.lanes() - 1};
  }
  if (const auto* node = e.as<Unary>(); node != nullptr && node->op == UnaryOp::neg) {
    return Interval::point(0) - bounds(node->a);
  }
  if (const auto* node = e.as<CheckedIndex>(); node != nullptr && !node->mask.defined()) {
    // Never one point, which would let the simplifier drop the check.
    return {0, std::max<int64_t>(bounds(node->extent).hi, 2) - 1};
  }
  return {};
}

Interval Facts::bounds(const Linear& form) const {
  Interval sum = Interval::point(form.constant);
  for (const auto& [atom, factor] : form.terms) sum = sum + bounds(atom) * Interval::point(factor);
  return sum;
}

bool Facts::depends_only_on_sizes(const Expr& e) const {
  return as_int(e) || (!has_node<Load>(e) && all_of(variables_of(e), [&](const Var& var) {
           return contains(sizes_, var);
         }));
}

bool Facts::proves(const Expr& condition) const {
  if (const auto value = as_int(condition)) return *value != 0;
  if (const auto slack = slack_of(condition)) return proves_nonnegative(*slack);
  if (const auto* inverse = condition.as<Unary>()) {
    const auto slack = slack_of(inverse->a);
    return slack && proves_nonnegative(*slack * -1 + -1);
  }
  const auto* node = condition.as<Binary>();
  if (node == nullptr) return false;
  if (node->op == BinaryOp::bit_and) return proves(node->a) && proves(node->b);
  if (node->op == BinaryOp::bit_or) return proves(node->a) || proves(node->b);
  if (!is_index_equality(*node)) return false;
  const Linear difference = Linear(node->a) - Linear(node->b);
  if (node->op == BinaryOp::eq) {
    return proves_nonnegative(difference) && proves_nonnegative(difference * -1);
  }
  return proves_nonnegative(difference + -1) || proves_nonnegative(difference * -1 + -1);
}

bool Facts::proves_in_range(const Expr& index, const Expr& extent) const {
  return proves(le(0, index)) && proves(lt(index, extent));
}

bool Facts::proves_nonnegative(const Linear& form) const {
  const Interval range = bounds(form);
  if (range.lo >= 0) return true;
  if (range.hi < 0 || ProofBudget::is_spent()) return false;
  // Independent variables reach both ends of their interval.
  const auto is_independent = [&](const Linear::Term& term) {
    return term.atom.kind() == NodeKind::Variable &&
           !any_of(relations_, [&](const Linear& fact) { return fact.factor_of(term.atom) != 0; });
  };
  if (all_of(form.terms, is_independent)) return false;

  // A choice between two values is at least what both are.
  for (const auto& [atom, factor] : form.terms) {
    const Binary* both = as_binary(atom, factor > 0 ? BinaryOp::min : BinaryOp::max);
    if (both == nullptr) continue;
    Linear rest = form;
    rest.add(atom, -factor);
    if (proves_nonnegative(rest + Linear(both->a) * factor) &&
        proves_nonnegative(rest + Linear(both->b) * factor)) {
      return true;
    }
    break;
  }
  return is_infeasible(constraints_around(form * -1 + -1));
}

std::vector<Linear> Facts::constraints_around(const Linear& goal) const {
  std::vector<Linear> constraints;
  std::vector<Expr> atoms;
  const auto add = [&](Linear form) {
    for (const Linear::Term& term : form.terms) find_or_add(atoms, term.atom);
    constraints.push_back(std::move(form));
  };
  add(goal);
  std::vector<bool> used(relations_.size());
  for (size_t next = 0; next < std::min(atoms.size(), kMostAtoms); ++next) {
    const Expr atom = atoms[next];
    Linear self;
    self.add(atom, 1);
    const Interval range = bounds(atom);
    if (range.lo > -kLargestUsefulBound) add(self + -range.lo);
    if (range.hi < kLargestUsefulBound) add(self * -1 + range.hi);
    for (Linear& form : definition_of(atom, self)) add(std::move(form));
    for (size_t i = 0; i < relations_.size(); ++i) {
      if (used[i] || relations_[i].factor_of(atom) == 0) continue;
      used[i] = true;
      add(relations_[i]);
    }
  }
  return constraints;
}

std::vector<Linear> Facts::definition_of(const Expr& atom, const Linear& self) const {
  if (const auto* check = atom.as<CheckedIndex>()) return {Linear(check->extent) - self + -1};
  const auto* node = atom.as<Binary>();
  if (node == nullptr || node->op == BinaryOp::mul) return {};
  const Linear a(node->a);
  const Linear b(node->b);
  if (node->op == BinaryOp::min) return {a - self, b - self};
  if (node->op == BinaryOp::max) return {self - a, self - b};
  if (!b.is_constant()) {
    const bool bounded = node->op == BinaryOp::floor_mod && bounds(b).lo > 0;
    return bounded ? std::vector{b - self + -1} : std::vector<Linear>{};
  }
  if (b.constant <= 0) return {};
  if (node->op == BinaryOp::floor_div) {
    const Linear remainder = a - self * b.constant;
    return {remainder, remainder * -1 + (b.constant - 1)};
  }
  if (node->op != BinaryOp::floor_mod) return {};
  const Linear zero = a - Linear(floor_div(node->a, node->b)) * b.constant - self;
  return {zero, zero * -1};
}

}  // namespace tw
