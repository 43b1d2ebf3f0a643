#include "analysis/iteration.h"

#include <algorithm>

#include "arith/polynomial.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr size_t kMostValues = 64;
/// Wrong guesses at a dividend multiply up, and must not overflow.
constexpr double kLargestFactor = 0x1p56;

class Normalizer {
 public:
  Normalizer(IterationSpace space, Facts facts)
      : space_(std::move(space)), facts_(std::move(facts)) {}

  IterationSpace run() && {
    simplify_all();
    // Undoing a fusion can in principle be undone in turn, so the rounds are counted.
    for (size_t rounds = 8 * space_.iterators.size() + 8; rounds > 0; --rounds) {
      if (!drop_unit() && !tighten() && !undo_split() && !drop_low_digits() && !undo_fusion())
        break;
      simplify_all();
    }
    return std::move(space_);
  }

 private:
  void simplify_all() {
    const Facts::Scope scope(facts_);
    for (const auto& [var, extent] : space_.iterators) {
      // Not `bind`, whose belief that the extent is positive would hide that a space is empty.
      facts_.bind(var, Interval{0, std::max<int64_t>(facts_.bounds(extent).hi, 2) - 1});
      if (!as_int(extent)) facts_.assume(lt(var, max(extent, 1)));
    }
    for (Expr& e : space_.values) e = simplify(std::move(e), facts_);
    for (Expr& e : space_.conditions) e = simplify(std::move(e), facts_);
    std::erase_if(space_.conditions, [](const Expr& e) { return is_const(e, 1); });
  }

  void replace(const Substitution& old_iterators, const std::vector<Iterator>& new_iterators) {
    space_.values = substitute(std::move(space_.values), old_iterators);
    space_.conditions = substitute(std::move(space_.conditions), old_iterators);
    space_.tracked = substitute(std::move(space_.tracked), old_iterators);
    for (const auto& old : old_iterators) {
      std::erase_if(space_.iterators, [&](const Iterator& it) { return it.var == old.first; });
    }
    append(space_.iterators, new_iterators);
  }

  Iterator* find(const Expr& atom) {
    for (Iterator& it : space_.iterators) {
      if (it.var.same_as(atom)) return &it;
    }
    return nullptr;
  }

  bool drop_unit() {
    Substitution units;
    for (const auto& [var, extent] : space_.iterators) {
      if (is_const(extent, 1)) units.emplace_back(var, 0);
    }
    replace(units, {});
    return !units.empty();
  }

  /// Turns a condition `x < limit` into the extent of `x`.
  bool tighten() {
    for (Expr& condition : space_.conditions) {
      const Binary* less = as_binary(condition, BinaryOp::lt);
      Iterator* it = less != nullptr ? find(less->a) : nullptr;
      if (it == nullptr || !facts_.depends_only_on_sizes(less->b) ||
          !facts_.proves(le(less->b, it->extent))) {
        continue;
      }
      it->extent = less->b;
      condition = bool_imm(true);
      return true;
    }
    return false;
  }

  /// Turns `x * c + y < limit * c` into `x < limit`, where `y` stays under `c`.
  bool drop_low_digits() {
    const Facts::Scope scope(facts_);
    for (const auto& [var, extent] : space_.iterators) {
      if (as_int(extent)) facts_.bind(var, extent);
    }
    for (Expr& condition : space_.conditions) {
      const Linear slack = slack_of(condition).value_or(Linear());
      for (const auto& [atom, factor] : slack.terms) {
        if (factor > -2 || find(atom) == nullptr) continue;
        const int64_t base = -factor;
        Linear low = slack - Linear(atom) * factor;
        const Linear limit = low.extract([&](const Linear::Term& term) {
          return term.factor % base == 0 && facts_.depends_only_on_sizes(term.atom);
        });
        const Interval rest = facts_.bounds(low);
        if (!rest.is_bounded() || floor_div(rest.lo, base) != floor_div(rest.hi, base)) continue;
        const Expr end = floor_div(limit.to_expr(), base) + (floor_div(rest.lo, base) + 1);
        condition = lt(atom, simplify(max(end, 0), facts_));
        return true;
      }
    }
    return false;
  }

  /// Every sum in the values and conditions, nested ones too.
  std::vector<Linear> all_sums() const {
    std::vector<Linear> sums;
    const auto descend = [&](const auto& self, const Linear& form) -> void {
      sums.push_back(form);
      for (const Linear::Term& term : form.terms) {
        if (const Binary* division = as_division(term.atom)) self(self, Linear(division->a));
      }
    };
    for (const Expr& value : space_.values) descend(descend, Linear(value));
    for (const Expr& condition : space_.conditions) {
      if (const auto slack = slack_of(condition)) descend(descend, *slack);
    }
    return sums;
  }

  /// Whether `outer` and `inner` occur only as `outer * extent(inner) + inner`.
  static bool always_together(const Iterator& outer, const Iterator& inner,
                              const std::vector<Linear>& sums) {
    bool seen = false;
    for (const Linear& sum : sums) {
      const int64_t factor = sum.factor_of(inner.var);
      if (as_int(inner.extent) && (factor == 0) != (sum.factor_of(outer.var) == 0)) return false;
      seen = seen || factor != 0;
      const Linear rest =
          factor == 0 ? sum : sum - Linear(outer.var * inner.extent + inner.var) * factor;
      for (const Linear::Term& term : rest.terms) {
        const Binary* division = as_division(term.atom);
        const Expr& unseen = division != nullptr ? division->b : term.atom;
        if (uses(unseen, outer.var) || uses(unseen, inner.var)) return false;
      }
    }
    return seen;
  }

  bool undo_split() {
    if (!all_of(space_.conditions, [](const Expr& e) { return slack_of(e).has_value(); }))
      return false;
    const std::vector<Linear> sums = all_sums();
    for (const Iterator& inner : space_.iterators) {
      for (const Iterator& outer : space_.iterators) {
        if (&outer == &inner || is_const(inner.extent, 0) || !always_together(outer, inner, sums)) {
          continue;
        }
        const Iterator whole = {new_var("x"), simplify(outer.extent * inner.extent, facts_)};
        space_.tracked = substitute(std::move(space_.tracked),
                                    {{outer.var, floor_div(whole.var, inner.extent)},
                                     {inner.var, floor_mod(whole.var, inner.extent)}});
        replace({{outer.var, 0}, {inner.var, whole.var}}, {whole});
        return true;
      }
    }
    return false;
  }

  /// The extents of the outer and the inner loop that were fused, if `divisor` is plainly the
  /// inner.
  std::optional<std::pair<Expr, Expr>> exact_factors(const Expr& extent, const Expr& divisor) {
    // A fusion divides by `max(n, 1)`, which is `n` wherever there is anything to divide.
    const Binary* floored = as_binary(divisor, BinaryOp::max);
    const Expr& factor = floored != nullptr && is_const(floored->b, 1) ? floored->a : divisor;
    const Binary* both = as_binary(extent, BinaryOp::mul);
    if (both != nullptr && equal(both->b, factor)) return std::pair(both->a, factor);
    if (as_int(factor)) return std::nullopt;
    const Expr inner = simplify(max(factor, 0), facts_);
    const auto outer = exact_quotient(Linear(extent), Linear(inner));
    return outer ? std::optional(std::pair(outer->to_expr(), inner)) : std::nullopt;
  }

  bool undo_fusion() {
    Expr found;
    for (const Linear& sum : all_sums()) {
      for (const Linear::Term& term : sum.terms) {
        const Binary* division = as_division(term.atom);
        if (division == nullptr || find(division->a) == nullptr ||
            !facts_.depends_only_on_sizes(division->b)) {
          continue;
        }
        // A factor of the extent may be 0, since there is then nothing to divide.
        const int64_t least = facts_.bounds(division->b).lo;
        if (least < 0 || (least == 0 && !exact_factors(find(division->a)->extent, division->b)))
          continue;
        // The least divisor first: the others are then simplified by it.
        const auto* best = found.as<Binary>();
        if (best == nullptr || facts_.proves(lt(division->b, best->b))) found = term.atom;
      }
    }
    if (!found.defined()) return false;
    const Iterator fused = *find(found.as<Binary>()->a);
    const Expr divisor = found.as<Binary>()->b;
    const auto exact = exact_factors(fused.extent, divisor);
    const Iterator outer = {
        new_var("x"), exact ? exact->first : simplify(ceil_div(fused.extent, divisor), facts_)};
    const Iterator inner = {new_var("x"), exact ? exact->second : divisor};
    const auto name_parts = [&](Expr e) -> Expr {
      const Binary* division = as_division(e);
      if (division == nullptr || !division->a.same_as(fused.var) || !equal(division->b, divisor)) {
        return e;
      }
      return division->op == BinaryOp::floor_div ? outer.var : inner.var;
    };
    for (Expr& e : space_.values) e = rewrite_exprs(std::move(e), name_parts);
    for (Expr& e : space_.conditions) e = rewrite_exprs(std::move(e), name_parts);
    if (!exact) space_.conditions.push_back(lt(fused.var, fused.extent));
    replace({{fused.var, outer.var * divisor + inner.var}}, {outer, inner});
    return true;
  }

  IterationSpace space_;
  Facts facts_;
};

/// The values, and each quotient or remainder that is the high digit of one of them.
std::vector<Expr> with_high_digits(std::vector<Expr> values, Facts& facts) {
  for (size_t i = 0, count = values.size(); i < count; ++i) {
    for (const auto& [atom, factor] : Linear(values[i]).terms) {
      if (factor > 1 && as_division(atom) != nullptr)
        values.push_back(simplify(floor_div(values[i], factor), facts));
    }
  }
  return values;
}

double largest_factor(const Expr& e) {
  const Linear form(e);
  int64_t largest = std::abs(form.constant);
  for (const Linear::Term& term : form.terms) largest = std::max(largest, std::abs(term.factor));
  return static_cast<double>(largest);
}

/// The values, and each `x` of which they hold both `x // c` and `x % c`.
std::vector<Expr> with_dividends(std::vector<Expr> values, Facts& facts) {
  for (size_t high = 0; high < values.size() && values.size() < kMostValues; ++high) {
    for (size_t low = 0, count = values.size(); low < count; ++low) {
      const Linear form(values[low]);
      for (const auto& [atom, factor] : form.terms) {
        const Binary* remainder = as_binary(atom, BinaryOp::floor_mod);
        if (remainder == nullptr || low == high) continue;
        const double growth = largest_factor(values[high]) * largest_factor(remainder->b) *
                              largest_factor(values[low]);
        if (growth > kLargestFactor) continue;
        Expr whole = simplify(values[high] * (remainder->b * factor) + values[low], facts);
        // One that has grown is no `x`, and with open sizes would grow again in each round.
        if (Linear(whole).factor_of(atom) == 0 && values.size() < kMostValues &&
            node_count(whole) <= node_count(values[high]) + node_count(values[low])) {
          values.push_back(std::move(whole));
        }
      }
    }
  }
  return values;
}

}  // namespace

std::vector<Iterator> iterators_of(const Sites& loops) {
  return mapped(loops,
                [](const Site* site) { return Iterator{site->loop->var, site->loop->extent}; });
}

std::vector<Expr> image_of(const IndexMap& map, const std::vector<Expr>& indices) {
  Substitution values;
  for (size_t d = 0; d < indices.size(); ++d) values.emplace_back(map.from[d], indices[d]);
  return substitute(map.to, values);
}

Linear extract_moving(Linear& form, const std::vector<Iterator>& iterators) {
  return form.extract([&](const Linear::Term& term) { return uses_any(term.atom, iterators); });
}

IterationSpace normalize(IterationSpace space, const Facts& facts) {
  return Normalizer(std::move(space), facts).run();
}

bool values_determine_tracked(const IterationSpace& space, const Facts& facts) {
  if (any_of(space.iterators, [](const Iterator& it) { return is_const(it.extent, 0); }))
    return true;
  Facts inside = facts;
  for (const auto& [var, extent] : space.iterators) inside.bind(var, extent);
  std::vector<Iterator> unknown = filtered(
      space.iterators, [&](const Iterator& it) { return inside.bounds(it.extent).hi > 1; });
  const auto suffice = [&](const std::vector<Expr>& values) {
    // As with digits, a value gives away the iterator whose step is more than the rest can span.
    for (bool progress = true; progress;) {
      progress = false;
      for (const Expr& value : values) {
        Linear form(value);
        Linear rest = extract_moving(form, unknown);
        if (rest.is_constant()) continue;
        const Linear::Term top = *std::ranges::max_element(
            rest.terms, {}, [](const Linear::Term& term) { return std::abs(term.factor); });
        rest.add(top.atom, -top.factor);
        const Interval span = inside.bounds(rest) - inside.bounds(rest);
        if (span.hi >= std::abs(top.factor)) continue;
        progress |= std::erase_if(unknown,
                                  [&](const Iterator& it) { return it.var.same_as(top.atom); }) > 0;
      }
    }
    return !any_of(space.tracked, [&](const Expr& e) { return uses_any(e, unknown); });
  };
  return suffice(with_dividends(space.values, inside)) ||
         suffice(with_dividends(with_high_digits(space.values, inside), inside));
}

IterationSpace image_of(const IndexMap& map, const std::vector<Expr>& extents, const Facts& facts) {
  IterationSpace space{.values = map.to, .tracked = {map.from.begin(), map.from.end()}};
  for (size_t i = 0; i < extents.size(); ++i) space.iterators.push_back({map.from[i], extents[i]});
  return normalize(std::move(space), facts);
}

bool is_one_to_one(const IndexMap& map, const std::vector<Expr>& extents, const Facts& facts) {
  return values_determine_tracked(image_of(map, extents, facts), facts);
}

}  // namespace tw
