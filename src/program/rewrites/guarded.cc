#include "program/rewrites/guarded.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "analysis/conditions.h"
#include "analysis/find.h"
#include "arith/linear.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

constexpr size_t kMostOpenedForms = 16;

/// Forms that are all at least 0 exactly where `slack` is, with `min` and `max` taken apart.
std::vector<Linear> opened_forms(const Linear& slack) {
  std::vector<Linear> forms = {slack};
  for (size_t i = 0; i < forms.size() && forms.size() < kMostOpenedForms;) {
    const auto opens = [](const Linear::Term& term) {
      return as_binary(term.atom, term.factor > 0 ? BinaryOp::min : BinaryOp::max) != nullptr;
    };
    const auto found = std::ranges::find_if(forms[i].terms, opens);
    if (found == forms[i].terms.end()) {
      ++i;
      continue;
    }
    const auto [atom, factor] = Linear::Term(*found);
    forms[i].add(atom, -factor);
    forms.push_back(forms[i] + Linear(atom.as<Binary>()->b) * factor);
    forms[i].add(Linear(atom.as<Binary>()->a), factor);
  }
  return forms;
}

/// The highest that an affine form can be, as one of the sizes.
std::optional<Expr> highest_of(const Scope& scope, Linear form) {
  for (const IndexRange& range : scope.ranges()) {
    const int64_t factor = form.factor_of(range.var);
    form.add(range.var, -factor);
    if (factor > 0) form.add(Linear(range.end - 1), factor);
  }
  Expr whole = form.to_expr();
  if (scope.used_by(whole).empty()) return whole;
  const Interval range = scope.bounds(whole);
  return range.is_bounded() ? std::optional<Expr>(range.hi) : std::nullopt;
}

void take_conditions(const Scope& scope, Guarded& guarded) {
  const Expr identity = identity_of(guarded.reducer, guarded.term.dtype());
  while (const auto* choice = guarded.term.as<Select>()) {
    const bool holds = equal(choice->if_false, identity);
    if (!holds && !equal(choice->if_true, identity)) return;
    std::vector<std::pair<Expr, bool>> parts;
    split_condition(choice->condition, holds, parts);
    const size_t known = guarded.conditions.size();
    Expr rest;
    for (const auto& [part, truth] : parts) {
      // Going ahead of a check would spare it.
      if ((!rest.defined() || !looks_up(rest)) && add_condition(scope, guarded, part, truth))
        continue;
      const Expr own = truth ? part : negation(part);
      rest = rest.defined() ? logical(rest, true, own) : own;
    }
    guarded.was_hidden |= !holds && guarded.conditions.size() > known;
    const Expr inner = holds ? choice->if_true : choice->if_false;
    guarded.term = rest.defined() ? select(rest, inner, identity) : inner;
    if (rest.defined()) return;
  }
}

/// Fewer values for an index: `start + step * w` for `w < count`.
struct Window {
  size_t range;
  Expr start;
  Expr count = 1;
  int64_t step = 1;
  std::vector<Expr> conditions;  ///< In place of the equation that gave it, if one did.
  std::optional<size_t> equation;
};

/// `form` less its multiple of `var`, if it has the index nowhere else.
std::optional<Linear> rest_beside(Linear form, const Var& var) {
  form.add(var, -form.factor_of(var));
  return uses(form.to_expr(), var) ? std::nullopt : std::optional(form);
}

std::optional<Window> solution_of(const Linear& zero, const IndexRange& range) {
  const Var& var = range.var;
  const int64_t factor = zero.factor_of(var);
  if (const auto rest = rest_beside(zero, var); rest && factor != 0) {
    const Expr multiple = (*rest * (factor > 0 ? -1 : 1)).to_expr();
    const int64_t size = std::abs(factor);
    return Window{.start = floor_div(multiple, size),
                  .conditions = {eq(floor_mod(multiple, size), 0), le(0, multiple),
                                 lt(multiple, range.end * size)}};
  }
  for (const auto& [atom, sign] : zero.terms) {
    const Binary* division = as_division(atom);
    const int64_t divisor = division != nullptr ? as_int(division->b).value_or(0) : 0;
    if (divisor <= 0 || std::abs(sign) != 1) continue;
    const Expr result = ((zero - Linear(atom) * sign) * -sign).to_expr();
    const Linear dividend(division->a);
    const int64_t own = dividend.factor_of(var);
    const auto rest = rest_beside(dividend, var);
    if (uses(result, var) || !rest) continue;
    if (division->op == BinaryOp::floor_div && own == 1)
      return Window{.start = result * divisor - rest->to_expr(), .count = divisor};
    // The normal form of a remainder writes -1 as one less than the divisor.
    const bool falls = own == -1 || own == divisor - 1;
    if (division->op == BinaryOp::floor_mod && (own == 1 || falls) && divisor > kLongestPeriod) {
      return Window{.start = floor_mod((result - rest->to_expr()) * (falls ? -1 : 1), divisor),
                    .count = ceil_div(range.end, divisor),
                    .step = divisor,
                    .conditions = {le(0, result), lt(result, divisor)}};
    }
  }
  return std::nullopt;
}

std::optional<Linear> zero_form(const Expr& condition) {
  const Binary* equation = as_binary(condition, BinaryOp::eq);
  return equation != nullptr && equation->a.dtype() == DType::index
             ? std::optional(Linear(equation->b) - Linear(equation->a))
             : std::nullopt;
}

/// 8 * i + r == e, where r < 8    =>    i == e // 8 and r == e % 8
bool split_digits(const Scope& inside, Guarded& guarded, size_t equation) {
  const std::optional<Linear> zero = zero_form(guarded.conditions[equation]);
  if (!zero) return false;
  for (const IndexRange& range : guarded.ranges) {
    const int64_t factor = zero->factor_of(range.var);
    const int64_t base = std::abs(factor);
    if (base < 2) continue;
    Linear outer = *zero * (factor > 0 ? 1 : -1);
    Linear high = outer.extract(
        [&](const Linear::Term& term) { return !axes_in(guarded.ranges, term.atom).empty(); });
    const Linear low = high.extract([&](const Linear::Term& t) { return t.factor % base != 0; });
    const Interval digit = inside.bounds(low.to_expr());
    if (low.is_constant() || !digit.is_bounded() || digit.hi - digit.lo >= base) continue;
    const Expr number = (outer * -1 + -digit.lo).to_expr();
    guarded.conditions[equation] = eq(floor_div(high.to_expr(), base), floor_div(number, base));
    guarded.conditions.push_back(eq((low + -digit.lo).to_expr(), floor_mod(number, base)));
    return true;
  }
  return false;
}

std::vector<Window> windows_of(const Scope& inside, const Guarded& guarded, size_t range) {
  const IndexRange& own = guarded.ranges[range];
  std::vector<Window> windows;
  for (size_t i = 0; i < guarded.conditions.size(); ++i) {
    const auto zero = zero_form(guarded.conditions[i]);
    if (auto window = zero ? solution_of(*zero, own) : std::nullopt) {
      window->equation = i;
      windows.push_back(*std::move(window));
    }
    const std::optional<Bound> lower = bound_on(guarded.conditions[i], own.var);
    if (!lower || lower->step < 0 || inside.used_by(lower->rest.to_expr()).empty()) continue;
    for (const Expr& other : guarded.conditions) {
      const std::optional<Bound> upper = bound_on(other, own.var);
      if (!upper || upper->step != -lower->step) continue;
      const Expr width = (lower->rest + upper->rest).to_expr();
      if (!inside.used_by(width).empty()) continue;
      windows.push_back({.start = ceil_div((lower->rest * -1).to_expr(), lower->step),
                         .count = max(floor_div(width, lower->step) + 1, 0)});
    }
  }
  for (Window& window : windows) window.range = range;
  return windows;
}

/// Returns false if the simplifier cannot be trusted with the new conditions.
bool enter_window(const Scope& scope, Guarded& guarded, const Window& window) {
  const IndexRange old = guarded.ranges[window.range];
  Guarded result = {guarded.reducer, guarded.ranges};
  const auto place = result.ranges.begin() + static_cast<ptrdiff_t>(window.range);
  *place = {new_var(old.var->name), {}, scope.value_of(window.count).value_or(window.count)};
  const bool is_single = is_const(place->end, 1);
  const Expr index = is_single ? window.start : window.start + place->var * window.step;
  if (is_single) result.ranges.erase(place);

  std::vector<Expr> conditions = window.conditions;
  for (size_t i = 0; i < guarded.conditions.size(); ++i) {
    if (i != window.equation)
      conditions.push_back(substitute(guarded.conditions[i], {{old.var, index}}));
  }
  append(conditions, std::array{le(0, index), lt(index, old.end)});
  const Scope inside = scope.with(result.ranges);
  // As one condition, each is simplified knowing those before it.
  const std::optional<Expr> all = inside.value_of(conjunction(conditions));
  if (!all) return false;
  for (const Expr& condition : conjuncts(*all)) add_condition(inside, result, condition);
  result.term = substitute(guarded.term, {{old.var, index}});
  guarded = std::move(result);
  return true;
}

}  // namespace

std::optional<Expr> ceiling_of(const Scope& scope, const Expr& e) {
  const std::optional<Expr> value = scope.value_of(e);
  if (!value || value->dtype() != DType::index) return std::nullopt;
  std::optional<Expr> least;
  for (const Linear& form : opened_forms(Linear(*value))) {
    if (const auto highest = highest_of(scope, form))
      least = least ? min(*least, *highest) : *highest;
  }
  return least ? scope.value_of(*least) : std::nullopt;
}

void split_condition(const Expr& condition, bool holds, std::vector<std::pair<Expr, bool>>& parts) {
  const std::optional<Logical> pair = as_logical(condition);
  if (pair && pair->runs_if == holds) {
    split_condition(pair->a, holds, parts);
    split_condition(pair->b, holds, parts);
  } else if (const auto* inverse = condition.as<Unary>()) {
    split_condition(inverse->a, !holds, parts);
  } else {
    parts.emplace_back(condition, holds);
  }
}

bool add_condition(const Scope& scope, Guarded& guarded, const Expr& condition, bool holds) {
  const auto* test = condition.as<Binary>();
  const bool flips = !holds && test != nullptr && test->op == BinaryOp::ne;
  const std::optional<Expr> value =
      scope.value_of(holds ? condition : (flips ? eq(test->a, test->b) : negation(condition)));
  if (!value) return false;
  const std::optional<Linear> slack = slack_of(*value);
  const std::vector<Expr> parts =
      slack ? mapped(opened_forms(*slack), nonnegative) : std::vector{*value};
  guarded.was_hidden |= parts.size() > 1;
  for (const Expr& part : parts) {
    if (!scope.proves(part) && !contains_equal(guarded.conditions, part))
      guarded.conditions.push_back(part);
  }
  return true;
}

std::optional<Guarded> as_guarded(const Scope& scope, const Reduce& reduction) {
  if (gives_position(reduction) || reduction.term.dtype() == DType::index) return std::nullopt;
  Guarded guarded = {reduction.reducer};
  Substitution& shifts = guarded.shifts;
  for (const IndexRange& range : reduction.ranges) {
    if (is_fixed(scope.program(), range)) {
      guarded.ranges.push_back({range.var, {}, range.end});
      continue;
    }
    const Scope outer = scope.with(guarded.ranges);
    const Expr start = range.start.defined() ? substitute(range.start, shifts) : 0;
    const Expr end = substitute(range.end, shifts);
    if (start.dtype() != DType::index || end.dtype() != DType::index) return std::nullopt;
    const std::optional<Expr> below = ceiling_of(outer, 0 - start);
    const std::optional<Expr> top = ceiling_of(outer, end);
    const auto count = below && top ? outer.value_of(max(*top + *below, 0)) : std::nullopt;
    if (!count) return std::nullopt;
    guarded.ranges.push_back({new_var(range.var->name), {}, *count});
    const Expr index = guarded.ranges.back().var - *below;
    shifts.emplace_back(range.var, index);
    const Scope inner = scope.with(guarded.ranges);
    if (!add_condition(inner, guarded, le(start, index)) ||
        !add_condition(inner, guarded, lt(index, end)))
      return std::nullopt;
  }
  guarded.term = substitute(reduction.term, shifts);
  if (guarded.term.as<Select>() != nullptr) take_conditions(scope.with(guarded.ranges), guarded);
  return guarded;
}

std::optional<Guarded> guarded_part(const Scope& scope, const Expr& part) {
  const auto* node = part.as<Reduce>();
  return node != nullptr ? as_guarded(scope, *node) : std::nullopt;
}

Expr reduction_from(const Guarded& guarded) {
  const Expr term = guarded.conditions.empty()
                        ? guarded.term
                        : select(conjunction(guarded.conditions), guarded.term,
                                 identity_of(guarded.reducer, guarded.term.dtype()));
  return reduced_over(guarded.reducer, guarded.ranges, term);
}

bool narrow_one_range(const Scope& scope, Guarded& guarded) {
  const Scope inside = scope.with(guarded.ranges);
  for (size_t i = 0; i < guarded.conditions.size(); ++i) {
    if (!split_digits(inside, guarded, i)) continue;
    for (Expr& condition : guarded.conditions)
      condition = inside.value_of(condition).value_or(condition);
  }
  std::optional<Window> best;
  double most = 0;
  for (size_t range = 0; range < guarded.ranges.size(); ++range) {
    for (const Window& window : windows_of(inside, guarded, range)) {
      const double gain = typical_points(scope.program(), {guarded.ranges[range]}) /
                          static_cast<double>(typical_extent(scope.program(), window.count));
      if (gain > most && (window.equation || gain >= 2))
        std::tie(best, most) = std::pair(window, gain);
    }
  }
  return best && enter_window(scope, guarded, *best);
}

}  // namespace tw::program
