#include "analysis/cascade.h"

#include <array>
#include <set>
#include <utility>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/find.h"
#include "arith/linear.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

// Maps that each read the one before twice would be looked at without end.
constexpr size_t kMostMaps = 16;

/// Whether it is the only writer of its tensor, in loops that are as they were written.
bool is_untouched(const Outline& outline, const Site* stage) {
  const Buffer& target = target_of(*stage->block);
  return outline.writers(target).size() == 1 && is_plain_nest(outline, stage) &&
         !contains(sources_of(*stage->block), target);
}

bool reduces_one_axis(const Outline& outline, const Site* stage) {
  const Block& block = *stage->block;
  return is_untouched(outline, stage) && is_float(target_of(block)->dtype) &&
         block.axes.size() == store_of(block).indices.size() + 1 && !is_endless(block.axes.back());
}

bool is_last_index(const Expr& wide, const Expr& extent) {
  const auto* widened = wide.as<Cast>();
  const auto fixed = as_int(wide);
  if (!fixed && (widened == nullptr || widened->value.dtype() != DType::index)) return false;
  return (fixed ? Linear(*fixed) : Linear(widened->value)) == Linear(extent) + -1;
}

/// A bound is checked in one stage and clamped in another, with the same value in any call that
/// does not fail.
Expr without_bound_checks(Expr e) {
  return rewrite<CheckedIndex>(std::move(e), [](const Ref<CheckedIndex>& check) {
    const Binary* upper = as_binary(check->value, BinaryOp::min);
    const Binary* lower = upper != nullptr ? as_binary(upper->a, BinaryOp::max) : nullptr;
    const bool is_clamped =
        lower != nullptr && is_const(lower->b, 0) && is_last_index(upper->b, check->extent);
    return checked_index(is_clamped ? lower->a : check->value, check->extent, {});
  });
}

Expr times(const Expr& a, const Expr& b) {
  return a.defined() && b.defined() ? binary(BinaryOp::mul, a, b) : (a.defined() ? a : b);
}

/// 1 if it is never negative, -1 if it is never positive, and else 0.
int sign_of(const Expr& e) {
  if (const auto* value = e.as<FloatImm>()) return value->value < 0 ? -1 : 1;
  if (const auto* node = e.as<Unary>()) {
    if (node->op == UnaryOp::stored) return sign_of(node->a);
    return contains(std::array{UnaryOp::sqrt, UnaryOp::rsqrt, UnaryOp::exp, UnaryOp::abs}, node->op)
               ? 1
               : 0;
  }
  const auto* node = e.as<Binary>();
  const bool scales = node != nullptr && (node->op == BinaryOp::mul || node->op == BinaryOp::div);
  return scales ? sign_of(node->a) * sign_of(node->b) : 0;
}

/// Separates the term of one sum.
class Separator {
 public:
  Separator(const Outline& outline, const Cascade& cascade, const std::set<Buffer>& dependents,
            const Site* sum, OnlineForm form)
      : form_(form),
        outline_(outline),
        cascade_(cascade),
        extreme_(*cascade.extreme->block),
        dependents_(dependents),
        block_(*sum->block),
        along_(block_.axes.back().var),
        result_{.stage = sum} {}

  std::optional<SeparatedSum> run() && {
    if (!equal(block_.axes.back().extent, extreme_.axes.back().extent)) return std::nullopt;
    const auto local = separated(store_of(block_).value);
    if (!local || !result_.weight.defined()) return std::nullopt;
    result_.local = *local;
    // The weights and the conditions serve a whole row.
    const auto is_of_row = [&](const Expr& e) {
      return all_of(axes_used_by(e, block_), [&](const Axis& axis) {
        return axis.var.same_as(along_) || contains_equal(result_.row, axis.var);
      });
    };
    if (!is_of_row(result_.weight) || !all_of(result_.conditions, is_of_row)) return std::nullopt;
    return std::move(result_);
  }

 private:
  bool depends(const Expr& e) const {
    return any_node<Load>(e, [&](const Load& read) { return dependents_.contains(read.buffer); });
  }
  bool is_uniform(const Expr& e) const {
    return !uses(e, along_) && !has_node<CheckedIndex>(e) &&
           is_safe_anywhere(outline_.func(), block_, e);
  }

  /// `e` less the factors that depend on the extreme, which go to the result.
  std::optional<Expr> separated(const Expr& e) {
    if (!depends(e)) return e;
    if (const auto* read = e.as<Load>()) return through_map(*read);
    if (const auto* choice = e.as<Select>()) return under_condition(*choice);
    if (const auto* node = e.as<Cast>()) return converted_weight(*node, e.dtype());
    if (const auto* node = e.as<Unary>()) {
      if (node->op == UnaryOp::exp) return exponential(node->a);
      const bool commutes = node->op == UnaryOp::neg || node->op == UnaryOp::stored;
      const auto a = commutes ? separated(node->a) : std::nullopt;
      return a ? std::optional(unary(node->op, *a)) : std::nullopt;
    }
    const auto* node = e.as<Binary>();
    if (node == nullptr) return std::nullopt;
    const bool is_product = node->op == BinaryOp::mul;
    if (!is_product && node->op != BinaryOp::div) return std::nullopt;
    if (is_normaliser(node->b)) {
      Expr& factor = is_product ? result_.multiplier : result_.divisor;
      factor = times(factor, node->b);
      return separated(node->a);
    }
    if (is_product && is_normaliser(node->a)) {
      result_.multiplier = times(result_.multiplier, node->a);
      return separated(node->b);
    }
    ++other_factors_;
    const auto a = separated(node->a);
    const auto b = is_product || !depends(node->b) ? separated(node->b) : std::nullopt;
    return a && b ? std::optional(binary(node->op, *a, *b)) : std::nullopt;
  }

  /// Any other factor under the conversion might overflow beside a part's larger exponentials.
  std::optional<Expr> converted_weight(const Cast& node, DType type) {
    if (form_ == OnlineForm::split || !is_float(type) || !is_float(node.value.dtype()))
      return std::nullopt;
    const size_t factors = other_factors_;
    const auto inner = separated(node.value);
    return inner && factors == other_factors_ ? std::optional(cast(type, *inner)) : std::nullopt;
  }

  /// Whether it is the same for all terms, and depends on the extreme through earlier sums alone.
  bool is_normaliser(const Expr& e) const {
    return depends(e) && is_uniform(e) && !any_node<Load>(e, [&](const Load& read) {
             return dependents_.contains(read.buffer) && !comes_from_sums(read.buffer);
           });
  }

  bool comes_from_sums(const Buffer& tensor) const {
    const Site* writer = outline_.writers(tensor).back();
    if (contains(mapped(cascade_.sums, [](const SeparatedSum& sum) { return sum.stage; }), writer))
      return true;
    return !reduces(*writer->block) && is_untouched(outline_, writer) &&
           all_of(sources_of(*writer->block), [&](const Buffer& source) {
             return !dependents_.contains(source) || comes_from_sums(source);
           });
  }

  std::optional<Expr> under_condition(const Select& choice) {
    const Expr zero = number(choice.if_true.type(), 0);
    const bool is_direct = equal(choice.if_false, zero);
    if (depends(choice.condition) || (!is_direct && !equal(choice.if_true, zero)))
      return std::nullopt;
    result_.conditions.push_back(is_direct ? choice.condition : negation(choice.condition));
    const auto inner = separated(is_direct ? choice.if_true : choice.if_false);
    if (!inner) return std::nullopt;
    return is_direct ? select(choice.condition, *inner, zero)
                     : select(choice.condition, zero, *inner);
  }

  /// Whether the subscripts are distinct axes of the sum that span the tensor.
  bool is_at_axes(const Load& read) const {
    std::vector<Axis> unused = block_.axes;
    for (size_t d = 0; d < read.indices.size(); ++d) {
      const size_t found = std::erase_if(unused, [&](const Axis& axis) {
        const bool may_be_shorter = form_ == OnlineForm::running && axis.var.same_as(along_);
        return axis.var.same_as(read.indices[d]) &&
               (may_be_shorter || equal(axis.extent, read.buffer->shape[d]));
      });
      if (found == 0) return false;
    }
    return true;
  }

  /// The value at a read, if a map gives it along the terms.
  std::optional<Expr> formula_behind(const Load& read) {
    if (!dependents_.contains(read.buffer)) return std::nullopt;
    const Site* map = outline_.writers(read.buffer).back();
    if (reduces(*map->block) || !is_untouched(outline_, map) || !is_at_axes(read) ||
        !any_uses(read.indices, along_) || ++maps_ > kMostMaps) {
      return std::nullopt;
    }
    return at_axes(store_of(*map->block).value, map->block->axes, read.indices);
  }

  std::optional<Expr> through_map(const Load& read) {
    const auto formula = formula_behind(read);
    const auto local = formula ? separated(*formula) : std::nullopt;
    if (!local) return std::nullopt;
    result_.maps.push_back({load(read.buffer, read.indices), *local});
    return result_.maps.back().read;
  }

  std::optional<Expr> exponential(const Expr& exponent) {
    const auto both = result_.weight.defined() ? std::nullopt : shifted(exponent);
    if (!both) return std::nullopt;
    result_.weight = unary(UnaryOp::exp, both->second);
    return unary(UnaryOp::exp, both->first);
  }

  /// For `c * (f - r)`, the pair of `c * (f - q)` and `c * (q - r)`.
  std::optional<std::pair<Expr, Expr>> shifted(const Expr& e) {
    if (const auto* read = e.as<Load>()) return shifted_in_map(*read);
    if (const auto* node = e.as<Unary>(); node != nullptr && node->op == UnaryOp::neg) {
      result_.sign = -result_.sign;
      const auto a = shifted(node->a);
      if (!a) return std::nullopt;
      return std::pair(unary(node->op, a->first), unary(node->op, a->second));
    }
    const auto* node = e.as<Binary>();
    if (node == nullptr || depends(node->a) == depends(node->b)) return std::nullopt;
    const bool is_first = depends(node->a);
    const Expr& own = is_first ? node->a : node->b;
    const Expr& other = is_first ? node->b : node->a;
    const auto with = [&](const Expr& for_own, const Expr& for_other) {
      return is_first ? binary(node->op, for_own, for_other) : binary(node->op, for_other, for_own);
    };
    if (node->op == BinaryOp::sub) {
      if (!is_extreme_of(own, other)) return std::nullopt;
      if (is_first != (store_of(extreme_).reducer == Reducer::max)) result_.sign = -result_.sign;
      return std::pair(with(cascade_.stand_in, other), with(own, cascade_.stand_in));
    }
    const bool scales = node->op == BinaryOp::mul || (node->op == BinaryOp::div && is_first);
    result_.sign *= sign_of(other);
    const auto inner = scales && is_uniform(other) ? shifted(own) : std::nullopt;
    if (!inner) return std::nullopt;
    return std::pair(with(inner->first, other), with(inner->second, other));
  }

  std::optional<std::pair<Expr, Expr>> shifted_in_map(const Load& read) {
    const auto formula = formula_behind(read);
    const auto both = formula ? shifted(*formula) : std::nullopt;
    if (!both) return std::nullopt;
    result_.maps.push_back({load(read.buffer, read.indices), both->first});
    return std::pair(result_.maps.back().read, both->second);
  }

  /// Whether `e` reads the extreme, and `value` is one of that element's terms wherever the sum
  /// takes it. Only then is a part's extreme sure to keep the part's exponentials in range.
  bool is_extreme_of(const Expr& e, const Expr& value) {
    const auto* read = e.as<Load>();
    if (read == nullptr || read->buffer != target_of(extreme_) || !is_at_axes(*read) ||
        uses(e, along_)) {
      return false;
    }
    result_.row = read->indices;
    std::vector<Expr> point = read->indices;
    point.push_back(along_);
    std::vector<Expr> known;
    for (const Expr& condition : result_.conditions)
      append(known, conjuncts(without_bound_checks(condition)));
    const Store& store = store_of(extreme_);
    Expr term = without_bound_checks(at_axes(store.value, extreme_.axes, point));
    while (!equal(term, without_bound_checks(value))) {
      const auto* choice = term.as<Select>();
      if (choice == nullptr || !all_of(conjuncts(choice->condition), [&](const Expr& condition) {
            return contains_equal(known, condition);
          })) {
        return false;
      }
      term = Expr(choice->if_true);
    }
    return true;
  }

  OnlineForm form_;
  const Outline& outline_;
  const Cascade& cascade_;
  const Block& extreme_;
  const std::set<Buffer>& dependents_;
  const Block& block_;
  Var along_;
  size_t maps_ = 0;
  size_t other_factors_ = 0;
  SeparatedSum result_;
};

std::vector<Expr> common_conditions(const Cascade& cascade) {
  const Block& extreme = *cascade.extreme->block;
  const Store& store = store_of(extreme);
  const auto* choice = store.value.as<Select>();
  if (choice == nullptr ||
      !equal(choice->if_false, identity_of(store.reducer, store.buffer->dtype)))
    return {};
  return filtered(conjuncts(choice->condition), [&](const Expr& condition) {
    return all_of(cascade.sums, [&](const SeparatedSum& sum) {
      std::vector<Expr> point = sum.row;
      point.push_back(sum.stage->block->axes.back().var);
      const Expr own = without_bound_checks(at_axes(condition, extreme.axes, point));
      return any_of(sum.conditions, [&](const Expr& known) {
        return contains_equal(conjuncts(without_bound_checks(known)), own);
      });
    });
  });
}

}  // namespace

std::optional<Cascade> cascade_of(const Outline& outline, const Site* extreme, OnlineForm form) {
  const Store& store = store_of(*extreme->block);
  if ((store.reducer != Reducer::max && store.reducer != Reducer::min) ||
      !reduces_one_axis(outline, extreme)) {
    return std::nullopt;
  }
  Cascade cascade{extreme, new_var("stand_in", store.buffer->dtype)};
  std::set<Buffer> dependents = {store.buffer};
  for (const Site* stage : outline.stages()) {
    const auto is_dependent = [&](const Buffer& source) { return dependents.contains(source); };
    if (stage <= extreme || !any_of(sources_of(*stage->block), is_dependent)) continue;
    if (store_of(*stage->block).reducer == Reducer::sum && reduces_one_axis(outline, stage)) {
      if (auto sum = Separator(outline, cascade, dependents, stage, form).run())
        cascade.sums.push_back(*std::move(sum));
    }
    dependents.insert(target_of(*stage->block));
  }
  if (cascade.sums.empty()) return std::nullopt;
  cascade.conditions = common_conditions(cascade);
  return cascade;
}

}  // namespace tw
