#include "program/stages/domain.h"

#include <algorithm>

#include "analysis/conditions.h"
#include "analysis/edges.h"
#include "analysis/region.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "program/formulas.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// The nodes that one search for an escape may evaluate.
constexpr int64_t kSearchBudget = 4096;

/// Steps to the next combination, the first position fastest. Returns false after the last.
bool advance(std::vector<size_t>& picks, const std::vector<std::vector<Expr>>& options) {
  for (size_t i = 0; i < picks.size(); ++i) {
    if (++picks[i] < options[i].size()) return true;
    picks[i] = 0;
  }
  return false;
}

}  // namespace

Domain Domain::outermost() const {
  Domain bare(sizes_);
  bare.unfinished_ = unfinished_;
  return bare;
}

void Domain::enter(const Axis& axis) {
  axes_.push_back(axis);
  facts_.bind(axis.var, axis.extent);
}

void Domain::assume(const Expr& condition, bool holds) {
  conditions_.push_back(holds ? condition : negation(condition));
  facts_.assume(condition, holds);
}

bool Domain::is_empty() const {
  return any_of(axes_, [](const Axis& axis) { return is_const(axis.extent, 0); });
}

bool Domain::confines(const Expr& value, const Expr& lo, const Expr& hi) const {
  if (is_empty() || (facts_.proves(le(lo, value)) && facts_.proves(le(value, hi)))) return true;
  if (!may_be_folded(value) || has_node<CheckedIndex>(value)) return false;
  Facts facts = facts_;
  return all_pieces(value, facts, [&](const Linear& piece) {
    return facts.proves_nonnegative(piece - Linear(lo)) &&
           facts.proves_nonnegative(Linear(hi) - piece);
  });
}

bool Domain::is_safe(const Expr& e) {
  if (is_empty()) return true;
  if (e.as<CheckedIndex>() != nullptr) return false;
  if (const auto* choice = e.as<Select>()) {
    const auto is_safe_side = [&](const Expr& side, bool holds) {
      const Facts::Scope scope(facts_);
      facts_.assume(choice->condition, holds);
      return is_safe(side);
    };
    return is_safe(choice->condition) && is_safe_side(choice->if_true, true) &&
           is_safe_side(choice->if_false, false);
  }
  if (!all_children(e, [&](const Expr& child) { return is_safe(child); })) return false;
  const auto* read = e.as<Load>();
  for (size_t d = 0; read != nullptr && d < read->indices.size(); ++d) {
    if (!confines(read->indices[d], 0, read->buffer->shape[d] - 1)) return false;
  }
  return read == nullptr || !contains(unfinished_, read->buffer);
}

std::optional<Expr> Domain::extreme(const Expr& value, bool highest) {
  const auto iterators = mapped(axes_, [](const Axis& a) { return Iterator{a.var, a.extent}; });
  const Linear form(value);
  Expr total = form.constant;
  for (const auto& [atom, factor] : form.terms) {
    const bool upward = highest == (factor > 0);
    const auto* choice = atom.as<Binary>();
    std::optional<Expr> end;
    if (choice != nullptr && (choice->op == BinaryOp::min || choice->op == BinaryOp::max)) {
      const auto a = extreme(choice->a, upward);
      const auto b = extreme(choice->b, upward);
      if (a && b) end = binary(choice->op, *a, *b);
    } else if (const auto range = range_of(atom, iterators, sizes_)) {
      end = upward ? range->min + range->extent - 1 : range->min;
    }
    if (!end) return std::nullopt;
    total = total + *end * factor;
  }
  return simplify(total, sizes_);
}

std::vector<Expr> Domain::samples_of(const Axis& axis, bool densely) const {
  const Interval range = facts_.bounds(axis.var);
  std::vector<Expr> samples;
  if (densely) {
    for (int64_t value = range.lo; value <= range.hi; ++value) samples.emplace_back(value);
    return samples;
  }
  samples.emplace_back(range.lo);
  if (!as_int(axis.extent)) samples.push_back(axis.extent - 1);
  if (range.hi > range.lo && range.hi < kMaxExtent - 1) samples.emplace_back(range.hi);
  return samples;
}

std::optional<Escape> Domain::find_escape(const Expr& value, const Expr& extent) {
  if (any_of(conditions_, holds_data)) return std::nullopt;
  const Facts::Scope scope(sizes_);
  std::vector<Axis> varied = filtered(axes_, [&](const Axis& a) { return uses(value, a.var); });
  const size_t in_value = varied.size();
  for (const Axis& axis : axes_) {
    sizes_.assume(lt(0, axis.extent));
    const auto uses_axis = [&](const Expr& condition) { return uses(condition, axis.var); };
    if (!uses(value, axis.var) && any_of(conditions_, uses_axis)) varied.push_back(axis);
  }

  int64_t cost = node_count(value);
  for (const Expr& condition : conditions_) cost += node_count(condition);
  int64_t tries = std::max<int64_t>(kSearchBudget / cost, 2);
  // A small domain is searched whole, and a large one at its corners.
  double points = 1;
  for (const Axis& axis : varied) {
    const Interval range = facts_.bounds(axis.var);
    points *= static_cast<double>(range.hi) - static_cast<double>(range.lo) + 1;
  }
  const bool densely = points <= static_cast<double>(tries);
  const auto options = mapped(varied, [&](const Axis& axis) { return samples_of(axis, densely); });

  Escape escape;
  bool found = false;
  std::vector<size_t> picks(varied.size());
  do {
    Substitution point;
    bool inside = true;
    for (size_t i = 0; i < varied.size(); ++i) {
      point.emplace_back(varied[i].var, options[i][picks[i]]);
      inside = inside && sizes_.proves(lt(point.back().second, varied[i].extent));
    }
    const auto at_point = [&](const Expr& e) { return simplify(substitute(e, point), sizes_); };
    const auto holds = [&](const Expr& condition) { return sizes_.proves(at_point(condition)); };
    if (!inside || !all_of(conditions_, holds)) continue;

    const Expr seen = at_point(value);
    if (!escape.lowest.defined() || sizes_.proves(le(seen, escape.lowest))) escape.lowest = seen;
    if (!escape.highest.defined() || sizes_.proves(le(escape.highest, seen))) escape.highest = seen;
    if (!found && (sizes_.proves(lt(seen, 0)) || sizes_.proves(le(extent, seen)))) {
      found = true;
      point.resize(in_value);
      escape.point = std::move(point);
    }
  } while (--tries > 0 && advance(picks, options));
  return found ? std::optional(escape) : std::nullopt;
}

}  // namespace tw::program
