// The rewrites that treat bounds, conditions and the subscripts of a scatter alike.
#include <set>

#include "arith/linear.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/guarded.h"
#include "program/rewrites/normal_forms.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// What each element takes of the points of a scatter, if its subscripts are made of its indices.
std::optional<Guarded> terms_of_element(const Scope& elements, Guarded points, const Expr& target) {
  const Scope inside = elements.with(points.ranges);
  for (size_t d = 0;
       const Expr& subscript : substitute(as_element(target)->indices, points.shifts)) {
    if (subscript.dtype() != DType::index ||
        !add_condition(inside, points, eq(elements.ranges()[d++].var, subscript)))
      return std::nullopt;
  }
  while (narrow_one_range(elements, points)) continue;
  return points;
}

/// Where each subscript is an index over all of its dimension, the formula stays as it is, with its
/// checks and whatever ranges it has.
std::optional<Define> with_own_indices(const Program& program, const Op& op, const Update& update) {
  const Scope sizes(program, {});
  IndexRanges axes;
  IndexRanges terms = update.over;
  for (const Expr& subscript : as_element(update.target)->indices) {
    const auto own = axis_of(terms, subscript);
    const Expr& extent = op.tensor->shape[axes.size()];
    if (!own || !is_fixed(program, terms[*own]) || !sizes.proves(eq(terms[*own].end, extent)))
      return std::nullopt;
    axes.push_back({terms[*own].var, {}, extent});
    terms.erase(terms.begin() + static_cast<ptrdiff_t>(*own));
  }
  if (terms.empty() || update.combine == Reducer::none) return std::nullopt;
  const Expr total = reduced_over(update.combine, terms, update.value);
  if (!update.old.defined()) return Define{axes, total};
  return Define{axes,
                binary(operator_of(update.combine), element(update.old, indices_of(axes)), total)};
}

std::optional<Op> as_definition(const Program& program, const Op& op) {
  const auto* update = op.as<Update>();
  if (update == nullptr || update->over.empty() || loads_from(update->value, op.tensor))
    return std::nullopt;
  const bool replaces = update->combine == Reducer::none;
  const DType type = update->value.dtype();
  if (type == DType::boolean) return std::nullopt;
  if (const auto define = with_own_indices(program, op, *update))
    return Op{op.tensor, op.label, *define};
  const Scope elements(program, new_axes(op.tensor->shape));
  const Reducer reducer = replaces ? Reducer::sum : update->combine;
  // A value that is a choice is no condition on a write that replaces.
  const Expr term = replaces ? Expr(Ref<Cast>(Cast{update->value}, type)) : update->value;
  const std::optional<Guarded> written =
      as_guarded(elements, {.reducer = reducer, .ranges = update->over, .term = term});
  const auto is_empty = [&](const IndexRange& range) { return elements.proves(le(range.end, 0)); };
  if (written && any_of(written->ranges, is_empty)) return std::nullopt;
  const auto terms = written ? terms_of_element(elements, *written, update->target) : written;
  if (!terms || (replaces && !terms->ranges.empty())) return std::nullopt;

  // Each element would look through terms that are not its own, or few elements change at all.
  double steps = typical_points(program, elements.with(terms->ranges).ranges());
  for (const Expr& condition : terms->conditions) {
    const Binary* equation = as_binary(condition, BinaryOp::eq);
    const Binary* phase =
        equation != nullptr ? as_binary(equation->a, BinaryOp::floor_mod) : nullptr;
    if (phase != nullptr && !terms->ranges.empty())
      steps /= static_cast<double>(as_int(phase->b).value_or(1));
  }
  if (steps > 4 * typical_points(program, written->ranges)) return std::nullopt;

  const Dims at = indices_of(elements.ranges());
  Expr value;
  if (replaces) {
    const Expr before = update->old.defined() ? element(update->old, at) : number(type, 0);
    value = terms->term.as<Cast>()->value;
    if (!terms->conditions.empty()) value = select(conjunction(terms->conditions), value, before);
  } else {
    value = reduction_from(*terms);
    if (update->old.defined())
      value = binary(operator_of(reducer), element(update->old, at), value);
  }
  return Op{op.tensor, op.label, Define{elements.ranges(), value}};
}

}  // namespace

std::optional<Program> open_conditions(const Program& program, int64_t) {
  return change_parts(program, [](Program&, const Op&, const Scope& scope, const Expr& part) {
    const std::optional<Guarded> guarded = guarded_part(scope, part);
    return guarded && guarded->was_hidden ? std::optional(reduction_from(*guarded)) : std::nullopt;
  });
}

std::optional<Program> reduce_over_windows(const Program& program, int64_t) {
  return change_parts(program, [&](Program&, const Op&, const Scope& scope, const Expr& part) {
    const auto* node = part.as<Reduce>();
    // A window that was written as one is that already.
    const bool may_narrow = node != nullptr && node->term.as<Select>() != nullptr;
    std::optional<Guarded> guarded = may_narrow ? as_guarded(scope, *node) : std::nullopt;
    return guarded && narrow_one_range(scope, *guarded) ? std::optional(reduction_from(*guarded))
                                                        : std::nullopt;
  });
}

std::optional<Program> solve_equations(const Program& program, int64_t) {
  return change_parts(program, [](Program&, const Op&, const Scope& scope, const Expr& part) {
    const auto* node = part.as<Reduce>();
    const bool has_test = node != nullptr && node->term.as<Select>() != nullptr;
    std::optional<Guarded> guarded = has_test ? as_guarded(scope, *node) : std::nullopt;
    const auto is_solvable = [&](const Expr& condition) {
      const Binary* equation = as_binary(condition, BinaryOp::eq);
      if (equation == nullptr || equation->a.dtype() != DType::index) return false;
      const Linear zero(equation->a - equation->b);
      return any_of(guarded->ranges, [&](const auto& own) { return zero.factor_of(own.var) != 0; });
    };
    bool is_solved = false;
    while (guarded && any_of(guarded->conditions, is_solvable) && narrow_one_range(scope, *guarded))
      is_solved = true;
    return is_solved ? std::optional(reduction_from(*guarded)) : std::nullopt;
  });
}

std::optional<Program> gather_scatters(const Program& program, int64_t) {
  std::set<Buffer> fallible;
  for (const Op& op : program.ops()) {
    const auto may_fail = [&](const Buffer& operand) {
      return fallible.contains(operand) && program[operand].as<Define>() != nullptr;
    };
    if (any_of(formulas_of(op), looks_up) || any_of(operands_of(op), may_fail))
      fallible.insert(op.tensor);
  }
  for (const Output& output : program.outputs) fallible.erase(output.tensor);
  return change_ops(program, [&](Program& made, const Op& op) {
    // All the points of a scatter are checked, but only those elements of a definition that are
    // read.
    return fallible.contains(op.tensor) ? std::nullopt : as_definition(made, op);
  });
}

}  // namespace tw::program
