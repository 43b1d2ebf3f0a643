// A score of minus infinity adds nothing to a maximum, or to a sum of exponentials. So the
// condition that masks it can narrow those reductions too.
//
//   s[i, j] = f(i, j) if j <= i else -inf;  y[i] = sum(exp(s[i, j] - top[i]) * v[j] for j < N)
//   =>  y[i] = sum(exp(s[i, j] - top[i]) * v[j] if j <= i else 0 for j < N) + the masked terms
//
// A masked term is 0 or NaN, and a NaN must still reach the result. One that comes from `top` is
// the same for the whole row. Those that come from `v` are looked for only if `v` is not all
// finite.
#include <cmath>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "arith/linear.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/guarded.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

constexpr double kShortestMaskedRow = 128;

bool is_minus_infinity(const Expr& e) {
  const auto* constant = e.as<FloatImm>();
  return constant != nullptr && std::isinf(constant->value) && constant->value < 0;
}

/// What an expression is where `taken` is false. That is the same for all terms.
struct Masked {
  Expr taken;
  Expr value;
};

class MaskFinder {
 public:
  MaskFinder(const Program& program, const Op& op, Var index)
      : program_(program), op_(op), index_(std::move(index)) {}

  /// The value is minus infinity, or may be NaN if it is no constant.
  std::optional<Masked> score(const Expr& written) const {
    const Expr e = defined_as(written);
    if (const auto* choice = e.as<Select>(); choice != nullptr && is_pure(choice->condition)) {
      if (is_minus_infinity(choice->if_false)) return Masked{choice->condition, choice->if_false};
      if (is_minus_infinity(choice->if_true))
        return Masked{negation(choice->condition), choice->if_true};
    }
    const auto* node = e.as<Binary>();
    if (node == nullptr) return std::nullopt;
    const auto* scale = node->b.as<FloatImm>();
    if ((node->op == BinaryOp::mul || node->op == BinaryOp::div) && scale != nullptr &&
        scale->value > 0 && std::isfinite(scale->value))
      return score(node->a);
    return node->op == BinaryOp::sub ? combined(*node, score(node->a)) : std::nullopt;
  }

  /// The value is 0 or NaN.
  std::optional<Masked> weight(const Expr& written) const {
    const Expr e = defined_as(written);
    if (const auto* node = e.as<Unary>(); node != nullptr && node->op == UnaryOp::exp) {
      std::optional<Masked> inner = score(node->a);
      if (inner) inner->value = unary(UnaryOp::exp, inner->value);
      return inner;
    }
    const auto* node = e.as<Binary>();
    const bool scales = node != nullptr && (node->op == BinaryOp::div || node->op == BinaryOp::mul);
    return scales ? combined(*node, weight(node->a)) : std::nullopt;
  }

 private:
  Expr defined_as(const Expr& e) const {
    const auto* read = e.as<Load>();
    if (read == nullptr || read->buffer == op_.tensor || looks_up(e)) return e;
    const Op& source = program_[read->buffer];
    const auto* define = source.as<Define>();
    const bool is_plain = define != nullptr && !is_scan(source) && define->value.type() == e.type();
    return is_plain ? defined_as(value_at(*define, read->indices)) : e;
  }

  std::optional<Masked> combined(const Binary& node, std::optional<Masked> first) const {
    if (!first || uses(node.b, index_)) return std::nullopt;
    first->value = binary(node.op, first->value, node.b);
    return first;
  }

  const Program& program_;
  const Op& op_;
  Var index_;
};

Reduce only_where(const Expr& taken, Reduce node) {
  node.term = select(taken, node.term, identity_of(node.reducer, node.term.dtype()));
  return node;
}

/// Whether the condition leaves one run of the index, and so can narrow its loop.
bool leaves_one_run(const Scope& scope, const Reduce& node, const Expr& taken) {
  const std::optional<Guarded> guarded = as_guarded(scope, only_where(taken, node));
  const Var& index = node.ranges[0].var;
  return guarded && guarded->term.same_as(node.term) && uses(taken, index) &&
         all_of(guarded->conditions, [&](const Expr& condition) {
           return !uses(condition, index) || bound_on(condition, index).has_value();
         });
}

/// The NaNs of the masked terms that are due to `values`, their other factors.
std::optional<Expr> spoilt_terms(Program& made, const Op& op, const Scope& scope,
                                 const IndexRange& range, const Expr& taken, const Expr& values) {
  const Scope inside = scope.with({range});
  const IndexRanges own = inside.used_by(values);
  if (!inside.is_safe(values) || !extraction_of(inside, values) || has_node<Reduce>(values) ||
      16 * typical_points(made, own) > typical_points(made, inside.ranges()))
    return std::nullopt;
  const Expr zero = number(values.type(), 0);
  const Expr spoilt = binary(BinaryOp::mul, zero, values);
  const IndexRanges all = new_axes(ends_of(own));
  const Expr total =
      stored_over(made, op.tensor->name + ".spoilt", {},
                  reduced_over(Reducer::sum, all, at_indices(spoilt, own, indices_of(all))));
  const Expr none = number(DType::i64, 0);
  const Expr end = stored_over(made, op.tensor->name + ".doubtful", {},
                               select(eq(total, total), none, converted(DType::i64, range.end)));
  const IndexRange other = {new_var(range.var->name), {}, range.end};
  const Expr term =
      select(lt(converted(DType::i64, range.var), end), select(taken, zero, spoilt), zero);
  return reduced_over(Reducer::sum, {other}, at_indices(term, {range}, {other.var}));
}

std::optional<Expr> narrowed(Program& made, const Op& op, const Scope& scope, const Expr& part) {
  const auto* node = part.as<Reduce>();
  if (node == nullptr || node->ranges.size() != 1 || node->finds_position ||
      !is_float(part.dtype()) || node->term.as<Select>() != nullptr ||
      loads_from(part, op.tensor) || !is_fixed(made, node->ranges[0]) ||
      typical_points(made, node->ranges) < kShortestMaskedRow)
    return std::nullopt;
  const IndexRange& range = node->ranges[0];
  const MaskFinder finder(made, op, range.var);
  std::optional<Masked> masked;
  std::vector<Expr> values;
  if (node->reducer == Reducer::max) {
    masked = finder.score(node->term);
    if (masked && !is_minus_infinity(masked->value)) return std::nullopt;
  } else if (node->reducer == Reducer::sum) {
    std::vector<Expr> scales;
    for (const Expr& factor : factors_of_product(node->term)) {
      const std::optional<Masked> own = masked ? std::nullopt : finder.weight(factor);
      if (own) {
        masked = own;
      } else {
        (uses(factor, range.var) ? values : scales).push_back(factor);
      }
    }
    if (!masked) return std::nullopt;
    for (const Expr& scale : scales) masked->value = masked->value * scale;
  }
  if (!masked || values.size() > 1 || !scope.is_safe(part) || !scope.is_safe(masked->value) ||
      !leaves_one_run(scope, *node, masked->taken))
    return std::nullopt;

  Expr result = reduce(only_where(masked->taken, *node));
  if (node->reducer == Reducer::max) return result;
  if (!values.empty()) {
    const auto spoilt = spoilt_terms(made, op, scope, range, masked->taken, values[0]);
    if (!spoilt) return std::nullopt;
    result = result + *spoilt;
  }
  const auto is_taken = [&](const Expr& index) {
    return at_indices(masked->taken, {range}, {index});
  };
  const Expr none_is_masked =
      logical(le(range.end, 0), false, logical(is_taken(0), true, is_taken(range.end - 1)));
  return result + select(none_is_masked, identity_of(node->reducer, part.dtype()), masked->value);
}

}  // namespace

std::optional<Program> skip_masked_scores(const Program& program, int64_t) {
  return change_parts(program, std::ref(narrowed));
}

}  // namespace tw::program
