#include "program/sizes/relations.h"

#include <algorithm>
#include <tuple>

#include "arith/polynomial.h"
#include "ir/build.h"
#include "ir/evaluate.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Of a longer range only the start is tried, and the pattern there is taken to go on.
constexpr int64_t kMostTried = 1 << 16;

bool only_grows(const Linear& form) {
  return form.constant >= 0 &&
         all_of(form.terms, [](const Linear::Term& term) { return term.factor > 0; });
}

/// `a` with each term that has a negative factor moved over to the other side of `a >= 0`.
Expr as_inequality(Linear a) {
  Linear less = a.extract([](const Linear::Term& term) { return term.factor < 0; }) * -1;
  if (a.constant < 0) less.constant = -std::exchange(a.constant, 0);
  return le(less.to_expr(), a.to_expr());
}

class Solver {
 public:
  Solver(const Extents& extents, SizeSpace& space) : extents_(extents), space_(space) {}

  bool impose(const Expr& stated) {
    const std::optional<bool> known = extents_.truth_of(stated);
    const Expr comparison = extents_.with_simple_sides(stated);
    // The ends that stand in for a missing range rule nothing out.
    if (known == true || (known == false && !lacks_range(comparison))) return *known;
    if (space_.is_in_inner_block() || space_.is_found(comparison))
      return impose_in_block(comparison);
    const auto* node = comparison.as<Binary>();
    std::optional<bool> solved;
    if (node->op == BinaryOp::eq) {
      solved = solve_equation(Linear(extents_.simplified(node->a - node->b)), comparison);
    } else if (node->op != BinaryOp::ne && !lacks_range(comparison)) {
      solved = solve_inequality(Linear(extents_.simplified(margin_of(comparison))));
    }
    if (!solved) solved = solve_by_trial(comparison);
    if (!solved && known != false) space_.check(comparison);
    return solved.value_or(known != false);
  }

 private:
  /// Only the latest of its sizes can be solved for, since tensors of the others' shapes may be
  /// computed before that is known.
  bool impose_in_block(const Expr& comparison) {
    const std::vector<Var> sizes = variables_of(comparison);
    if (sizes.empty()) return false;
    const Var latest = std::ranges::max(sizes, {}, [](const Var& var) { return var->id; });
    const auto* node = comparison.as<Binary>();
    const bool is_equation = node->op == BinaryOp::eq;
    const Linear form(extents_.simplified(is_equation ? node->a - node->b : margin_of(comparison)));
    const std::optional<Line> line = space_.may_solve_for(latest) && node->op != BinaryOp::ne
                                         ? as_line_in(form, latest)
                                         : std::nullopt;
    const std::optional<Linear> value =
        line && is_equation ? exact_quotient(line->rest * -1, line->slope) : std::nullopt;
    if (value) {
      const Expr simple = extents_.simplified(value->to_expr());
      space_.check_in_block("", eq(latest, simple));
      space_.replace_found(latest, simple);
      return true;
    }
    space_.check_in_block("", comparison);
    if (!line || is_equation || !line->slope.is_constant()) return true;
    // slope * latest + rest >= 0
    const Interval rest = extents_.bounds(line->rest.to_expr());
    const int64_t slope = line->slope.constant;
    Interval range = extents_.bounds(latest);
    if (!rest.is_bounded() || slope == 0) return true;
    if (slope > 0) range.lo = std::max(range.lo, ceil_div(-rest.hi, slope));
    if (slope < 0) range.hi = std::min(range.hi, floor_div(rest.hi, -slope));
    if (range.lo <= range.hi) space_.narrow_found(latest, range);
    return true;
  }

  // The methods that solve give nothing if their way does not apply.

  bool lacks_range(const Expr& e) const {
    return any_of(variables_of(e), [&](const Var& var) { return !space_.free(var).has_range; });
  }

  /// `difference == 0`
  std::optional<bool> solve_equation(const Linear& difference, const Expr& comparison) {
    if (const std::optional<Linear> slack = choice_behind(difference)) {
      if (!lacks_range(slack->to_expr())) return impose(as_inequality(*slack));
      // A tensor that is cut to a length, and whose own has no range, is taken to be no longer.
      for (const auto& [atom, factor] : slack->terms) {
        if (factor == 1 && atom.as<Variable>() != nullptr && lacks_range(atom))
          return solve_for_a_size(*slack, eq(slack->to_expr(), 0));
      }
      return std::nullopt;
    }
    return solve_for_a_size(difference, comparison);
  }

  /// `min(a, b) == a` says only that `b - a >= 0`.
  static std::optional<Linear> choice_behind(const Linear& difference) {
    for (const auto& [atom, factor] : difference.terms) {
      const auto* choice = atom.as<Binary>();
      if (choice == nullptr || (choice->op != BinaryOp::min && choice->op != BinaryOp::max))
        continue;
      Linear rest = difference;
      rest.add(atom, -factor);
      for (const auto& [taken, other] :
           {std::tie(choice->a, choice->b), std::tie(choice->b, choice->a)}) {
        if (rest + Linear(taken) * factor != Linear()) continue;
        return Linear(choice->op == BinaryOp::min ? other - taken : taken - other);
      }
    }
    return std::nullopt;
  }

  struct Solution {
    Var var;
    Expr value;
    bool is_exact;  ///< If not, it was rounded, and the equation still has to hold.
    std::tuple<bool, bool, bool, uint64_t> merit;
  };

  std::optional<Solution> solution_for(const Var& var, const Linear& difference) const {
    const std::optional<Line> line = as_line_in(difference, var);
    if (!line) return std::nullopt;
    const std::optional<Linear> exact = exact_quotient(line->rest * -1, line->slope);
    if (!exact && (!line->slope.is_constant() || line->rest.is_constant())) return std::nullopt;
    const int64_t slope = line->slope.constant;
    const Expr value =
        exact ? exact->to_expr()
              : floor_div((line->rest * (slope < 0 ? 1 : -1)).to_expr(), std::abs(slope));
    const bool has_range = space_.free(var).has_range;
    if (has_range && lacks_range(value)) return std::nullopt;
    // Of two names for one size, the first stays.
    return Solution{var,
                    extents_.simplified(value),
                    exact.has_value(),
                    {!has_range, exact.has_value(), exact && only_grows(*exact), var->id}};
  }

  std::optional<bool> solve_for_a_size(const Linear& difference, const Expr& comparison) {
    std::optional<Solution> best;
    for (const Var& var : variables_of(difference.to_expr())) {
      std::optional<Solution> next = solution_for(var, difference);
      if (next && (!best || next->merit > best->merit)) best = std::move(next);
    }
    if (!best) return std::nullopt;
    const SizeSpace::Free old = space_.free(best->var);
    std::vector<Expr> conditions = {le(old.has_range ? old.size.lo : 0, best->value)};
    if (old.has_range) conditions.push_back(le(best->value, old.size.hi));
    if (!best->is_exact) conditions.push_back(comparison);
    if (any_of(conditions, [&](const Expr& each) { return extents_.truth_of(each) == false; }))
      return false;
    space_.equate(best->var, best->value);
    return impose_all(conditions);
  }

  /// They follow from a change that was made already.
  bool impose_all(const std::vector<Expr>& conditions) {
    if (all_of(conditions, [&](const Expr& each) { return impose(each); })) return true;
    space_.mark_empty();
    return false;
  }

  /// `slack >= 0`
  std::optional<bool> solve_inequality(Linear slack) {
    const auto is_size = [](const Linear::Term& term) {
      return term.atom.as<Variable>() != nullptr;
    };
    if (slack.is_constant() || !all_of(slack.terms, is_size)) return std::nullopt;
    slack = reduced(std::move(slack));
    for (const auto& [atom, factor] : slack.terms) {
      const Size size = space_.free(Var(atom)).size;
      if (slack.terms.size() == 1) {
        const int64_t first = factor > 0 ? std::max(size.lo, -slack.constant) : size.lo;
        const int64_t last = factor > 0 ? size.hi : std::min(size.hi, slack.constant);
        if (first <= last) space_.confine(size.var, first, last, 1);
        return first <= last;
      }
      const Linear least = Linear(atom) - slack;
      if (factor != 1 || !only_grows(least)) continue;
      if (space_.facts().bounds(least).lo == size.hi) return impose(eq(atom, least.to_expr()));
      space_.rest_on(size.var, least.to_expr());
      return impose_all({le(size.lo, size.var), le(size.var, size.hi)});
    }
    space_.assume(as_inequality(slack));
    return true;
  }

  /// For a condition on one size, if the values that meet it are evenly spaced.
  std::optional<bool> solve_by_trial(const Expr& comparison) {
    const Expr margin = margin_of(comparison);
    const std::vector<Size> sizes = space_.sizes_in(margin);
    if (sizes.size() != 1 || lacks_range(margin)) return std::nullopt;
    const Size& size = sizes[0];
    const int64_t end = std::min(size.hi, size.lo + kMostTried);
    int64_t first = -1;
    int64_t last = -1;
    int64_t step = 0;
    for (int64_t value = size.lo; value <= end; ++value) {
      if (evaluate_extent(margin, sizes, {&value, 1}) < 0) continue;
      if (first < 0) first = last = value;
      if (step == 0) step = value - last;
      if (value - std::exchange(last, value) != step) return std::nullopt;
    }
    if (end < size.hi) {
      if (step == 0 || last + step <= end) return std::nullopt;
      last += (size.hi - last) / step * step;
    }
    if (first < 0) return false;
    if (first == size.lo && last == size.hi && step == 1) return std::nullopt;
    space_.confine(size.var, first, last, step);
    return end == size.hi || impose_all({comparison});
  }

  const Extents& extents_;
  SizeSpace& space_;
};

}  // namespace

bool impose(const Expr& comparison, const Extents& extents, SizeSpace& space) {
  return Solver(extents, space).impose(comparison);
}

}  // namespace tw::program
