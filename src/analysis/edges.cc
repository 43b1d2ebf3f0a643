#include "analysis/edges.h"

#include <array>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/find.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// A condition is that of an edge if it holds for this share of the values that it compares.
constexpr double kInteriorShare = 0.7;
// A subscript that strays further than this from the interior's line is not near it.
constexpr int64_t kWidestMargin = 256;
// Each fold doubles the cases of a proof.
constexpr int kMostFolds = 6;
// Neither the step of a run nor its product with the length of one may overflow.
constexpr int64_t kLongestStep = int64_t{1} << 24;

const Binary* as_extreme(const Expr& e) {
  const Binary* least = as_binary(e, BinaryOp::min);
  return least != nullptr ? least : as_binary(e, BinaryOp::max);
}

/// The condition under which a minimum or a maximum is `taken`.
Expr wins(BinaryOp op, const Expr& taken, const Expr& other) {
  return op == BinaryOp::min ? le(taken, other) : le(other, taken);
}

bool all_pieces_within(int folds, const Expr& index, Facts& facts, PieceTest test) {
  Expr fold;  // Parents come first, so the last has no other in it.
  visit_exprs(index, [&](const Expr& e) {
    if (e.dtype() == DType::index && (as_extreme(e) != nullptr || e.as<Select>() != nullptr))
      fold = e;
  });
  if (!fold.defined()) return test(Linear(index));
  const Binary* both = as_extreme(fold);
  const Select choice = both != nullptr ? Select{wins(both->op, both->a, both->b), both->a, both->b}
                                        : *fold.as<Select>();
  return folds > 0 && all_of(std::array{true, false}, [&](bool holds) {
           if (facts.proves(holds ? negation(choice.condition) : choice.condition)) return true;
           const Facts::Scope scope(facts);
           facts.assume(choice.condition, holds);
           const Expr& side = holds ? choice.if_true : choice.if_false;
           const Expr piece =
               rewrite_exprs(index, [&](Expr e) { return equal(e, fold) ? side : e; });
           return all_pieces_within(folds - 1, simplify(piece, facts), facts, test);
         });
}

/// The least number that is sure to make `form` at least 0 if added to it.
std::optional<int64_t> margin_for(const Linear& form, const Facts& facts) {
  if (facts.proves_nonnegative(form)) return 0;
  if (!facts.proves_nonnegative(form + kWidestMargin)) return std::nullopt;
  int64_t fails = 0;
  int64_t suffices = kWidestMargin;
  while (fails + 1 < suffices) {
    const int64_t middle = (fails + suffices) / 2;
    (facts.proves_nonnegative(form + middle) ? suffices : fails) = middle;
  }
  return suffices;
}

class Straightener {
 public:
  Straightener(Var var, int64_t count) : var_(std::move(var)), last_(count - 1) {}

  Straight run(const Expr& index) && {
    Expr value = straight(index);
    return {std::move(value), std::move(tests_)};
  }

 private:
  /// What it cannot straighten, it leaves as it is.
  Expr straight(const Expr& e) {
    if (!uses(e, var_) || e.as<Load>() != nullptr) return e;
    if (const auto* choice = e.as<Select>()) return chosen(e, *choice);
    Expr inner = map_children(e, [&](const Expr& child) { return straight(child); });
    if (const auto* check = inner.as<CheckedIndex>()) {
      const auto step = step_of(check->value);
      if (!step) return inner;
      require_inside(check->value, check->extent);
      return cast(DType::index, at(check->value, 0)) + var_ * *step;
    }
    if (const Binary* both = as_extreme(inner)) {
      const auto a = step_of(both->a);
      const auto b = step_of(both->b);
      if (!a || !b) return inner;
      const bool takes_a = *b == 0 || (*a != 0 && *a >= *b);
      require_no_wrap(both->a, *a);
      require_no_wrap(both->b, *b);
      require(takes_a ? wins(both->op, both->a, both->b) : wins(both->op, both->b, both->a));
      return takes_a ? both->a : both->b;
    }
    const Binary* remainder = as_binary(inner, BinaryOp::floor_mod);
    const auto step = remainder != nullptr ? step_of(remainder->a) : std::nullopt;
    // Most runs would cross a multiple of a small divisor.
    if (!step || uses(remainder->b, var_) ||
        as_int(remainder->b).value_or(kMaxExtent) <= 2 * std::abs(*step) * (last_ + 1)) {
      return inner;
    }
    require_no_wrap(remainder->a, *step);
    Expr line = binary(BinaryOp::add, at(inner, 0), cast(e.dtype(), var_ * *step));
    require_inside(line, remainder->b);
    return line;
  }

  /// A bound on what moves evenly holds throughout if it does at both ends.
  Expr chosen(const Expr& e, const Select& choice) {
    const auto is_even = [&](const Expr& condition) {
      const auto slack = slack_of(condition);
      return !uses(condition, var_) || (slack && step_of(slack->to_expr()));
    };
    if (!all_of(conjuncts(choice.condition), is_even)) return e;
    require(choice.condition);
    return straight(choice.if_true);
  }

  /// How far an integer moves with the variable, if evenly.
  std::optional<int64_t> step_of(const Expr& e) const {
    if (!uses(e, var_)) return 0;
    if (e.dtype() != DType::index && e.dtype() != DType::i64) return std::nullopt;
    if (e.same_as(var_)) return 1;
    if (const auto* conversion = e.as<Cast>()) return step_of(conversion->value);
    const auto* node = e.as<Binary>();
    const auto a = node != nullptr ? step_of(node->a) : std::nullopt;
    const auto b = a ? step_of(node->b) : std::nullopt;
    if (!b) return std::nullopt;
    std::optional<int64_t> step;
    if (node->op == BinaryOp::add) step = *a + *b;
    if (node->op == BinaryOp::sub) step = *a - *b;
    const auto factor = as_int(*a == 0 ? node->a : node->b);
    if (node->op == BinaryOp::mul && factor && *factor > -kLongestStep && *factor < kLongestStep)
      step = (*a + *b) * *factor;
    return step && std::abs(*step) < kLongestStep ? step : std::nullopt;
  }

  Expr at(const Expr& e, int64_t position) const { return substitute(e, {{var_, position}}); }

  void require(const Expr& condition) {
    for (const int64_t end : {int64_t{0}, last_}) find_or_add(tests_, at(condition, end));
  }

  void require_inside(const Expr& value, const Expr& extent) {
    require(le(number(value.type(), 0), value));
    require(lt(value, cast(value.dtype(), extent)));
  }

  void require_no_wrap(const Expr& value, int64_t step) {
    if (value.dtype() == DType::index || step == 0) return;
    find_or_add(tests_, le(at(value, step > 0 ? 0 : last_), at(value, step > 0 ? last_ : 0)));
  }

  Var var_;
  int64_t last_;
  std::vector<Expr> tests_;
};

}  // namespace

bool may_be_folded(const Expr& index) {
  bool found = false;
  visit_exprs(index, [&](const Expr& e) {
    found = found || as_extreme(e) != nullptr || as_binary(e, BinaryOp::floor_mod) != nullptr ||
            e.as<Select>() != nullptr || e.as<CheckedIndex>() != nullptr;
  });
  return found && !has_node<Load>(index);
}

bool all_pieces(const Expr& index, Facts& facts, PieceTest test) {
  return all_pieces_within(kMostFolds, index, facts, test);
}

Edges::Edges(const Func& func, const Block& block)
    : block_(block), facts_(facts_on_axes(func, block)) {
  for (const Size& size : func.sizes) typical_.bind(size.var, Interval::point(typical_value(size)));
  for (const Axis& axis : block.axes)
    typical_.bind(axis.var, Interval{0, std::max<int64_t>(typical_.bounds(axis.extent).hi, 1) - 1});
}

bool Edges::usually_holds(const Expr& condition) const {
  const auto slack = slack_of(condition);
  const Interval range = slack ? typical_.bounds(*slack) : Interval();
  if (!range.is_bounded()) return false;
  const double holding = static_cast<double>(range.hi) + 1;
  return holding >= kInteriorShare * (holding - static_cast<double>(range.lo));
}

std::optional<Edges::Side> Edges::usual_side(const Expr& condition) const {
  if (holds_data(condition)) return std::nullopt;
  for (const bool holds : {true, false}) {
    Side side{holds};
    each_consequence(condition, holds, [&](const Expr& part, bool is_true) {
      Expr own = is_true ? part : negation(part);
      if (const auto slack = slack_of(part); slack && !is_true) own = nonnegative(*slack * -1 + -1);
      // To differ from an end of its range is to lie on one side of it.
      const Binary* test = as_binary(part, is_true ? BinaryOp::ne : BinaryOp::eq);
      if (test != nullptr && test->a.dtype() == DType::index) {
        if (facts_.proves(le(test->a, test->b))) own = lt(test->a, test->b);
        if (facts_.proves(le(test->b, test->a))) own = lt(test->b, test->a);
      }
      side.conditions.push_back(std::move(own));
    });
    if (all_of(side.conditions, [&](const Expr& e) { return usually_holds(e); })) return side;
  }
  return std::nullopt;
}

Expr Edges::unfolded(const Expr& e, std::vector<Expr>& conditions) const {
  if (e.dtype() != DType::index || !uses_any(e, block_.axes)) return e;
  if (const auto* choice = e.as<Select>()) {
    const auto side = usual_side(choice->condition);
    if (!side) return e;
    append(conditions, side->conditions);
    return unfolded(side->holds ? choice->if_true : choice->if_false, conditions);
  }
  const auto is_taken = [&](const std::vector<Expr>& where) {
    const bool is_usual = all_of(where, [&](const Expr& part) { return usually_holds(part); });
    if (is_usual) append(conditions, where);
    return is_usual;
  };
  Expr inner = map_children(e, [&](const Expr& child) { return unfolded(child, conditions); });
  if (const Binary* both = as_extreme(inner)) {
    if (is_taken({wins(both->op, both->a, both->b)})) return both->a;
    if (is_taken({wins(both->op, both->b, both->a)})) return both->b;
  } else if (const Binary* remainder = as_binary(inner, BinaryOp::floor_mod)) {
    const Interval range = typical_.bounds(remainder->a);
    const Interval divisor = typical_.bounds(remainder->b);
    if (!range.is_bounded() || !divisor.is_point() || divisor.lo <= 0) return inner;
    Expr value = remainder->a - remainder->b * floor_div(range.lo / 2 + range.hi / 2, divisor.lo);
    if (is_taken({le(0, value), lt(value, remainder->b)})) return value;
  } else if (const auto* check = inner.as<CheckedIndex>()) {
    const Expr& value = check->value;
    if (value.dtype() == DType::index && is_taken({le(0, value), lt(value, check->extent)}))
      return value;
  }
  return inner;
}

Edges::Interior Edges::interior_of(const Expr& index) const {
  Interior interior{index};
  if (!may_be_folded(index)) return interior;
  const Expr value = unfolded(index, interior.conditions);
  if (!interior.conditions.empty()) interior.value = simplify(value);
  return interior;
}

std::optional<Edges::Neighbourhood> Edges::neighbourhood_of(const Expr& index) {
  const Interior interior = interior_of(index);
  if (interior.conditions.empty()) return std::nullopt;
  const std::vector<Axis> spatial = axes_of(block_, AxisKind::spatial);
  Linear centre(interior.value);
  Linear window = centre.extract([&](const Linear::Term& term) {
    return uses_any(term.atom, block_.axes) && !uses_any(term.atom, spatial);
  });
  window.constant = std::exchange(centre.constant, 0);
  Interval offsets = facts_.bounds(window);
  if (centre.is_constant() || !offsets.is_bounded() || offsets.hi - offsets.lo > kLongestStep)
    return std::nullopt;
  const bool is_near = all_pieces(index, facts_, [&](const Linear& piece) {
    const auto below = margin_for(piece - centre + -offsets.lo, facts_);
    const auto above = margin_for(centre - piece + offsets.hi, facts_);
    if (below && above) offsets = {offsets.lo - *below, offsets.hi + *above};
    return below && above;
  });
  // A remainder passes only by the bounds of its axis, and then the window is longer than that.
  const Interval all = typical_.bounds(index);
  if (!is_near || (all.is_bounded() && offsets.hi - offsets.lo >= all.hi - all.lo))
    return std::nullopt;
  return Neighbourhood{std::move(centre), offsets};
}

Expr Edges::nearby(const Expr& index, std::vector<Iterator>& offsets) {
  // On a GPU, a check that fails gives 0, wherever the tile is.
  if (!may_be_folded(index) || has_node<CheckedIndex>(index)) return index;
  auto known = neighbourhoods_.find(index);
  if (known == neighbourhoods_.end())
    known = neighbourhoods_.emplace(index, neighbourhood_of(index)).first;
  const std::optional<Neighbourhood>& found = known->second;
  if (!found) return index;
  offsets.push_back({new_var("offset"), found->offsets.hi - found->offsets.lo + 1});
  return (found->centre + Linear(offsets.back().var) + found->offsets.lo).to_expr();
}

Straight straightened(const Expr& index, const Var& var, int64_t count) {
  return Straightener(var, count).run(index);
}

}  // namespace tw
