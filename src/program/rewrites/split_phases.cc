// A reduction whose terms count only in some phases of an axis becomes a plain one for each phase:
// the polyphase form of an upsampling filter or a transposed convolution.
//
//   y[i] = sum(x[(i - r) // 2] * w[r] if (i - r) % 2 == 0 else 0 for r < 6)
//   =>  t[p < 2, i] = sum(x[i - r] * w[2 * r + p] for r < 3);  y[i] = t[i % 2, i // 2]
#include <ranges>

#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/formulas.h"
#include "program/index_facts.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// Finding the phases of a condition takes the square of its period in steps.
constexpr int64_t kMostSolvedPhases = 16;
// Vectors take a last axis of this length, and then the phases of the others cost nothing.
constexpr int64_t kLongLastAxis = 8;
// With fewer results in a phase, they take another.
constexpr int64_t kLongPhase = 16;

/// In the phase `p` of an axis, a term counts just where its index is `sign * p + shift`, less a
/// multiple of the period.
struct Congruence {
  size_t range;
  int64_t sign;
  int64_t shift;
};

class PhaseSplitter {
 public:
  PhaseSplitter(const Program& program, const Define& define, const Reduce& reduction)
      : program_(program),
        axes_(define.axes),
        reduction_(reduction),
        indices_(program, {define.axes, reduced_over(Reducer::sum, reduction.ranges, 0)}),
        known_sizes_(known_sizes(program)),
        periods_(axes_.size(), 1),
        solved_(axes_.size()) {
    take_conditions();
    std::erase_if(conditions_, [&](const Expr& condition) { return solves(condition); });
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      if (!solved_[axis]) periods_[axis] = written_period(axes_[axis].var);
    }
  }

  /// Whether the axis that vectors would take has phases.
  bool pays() const {
    for (size_t axis = axes_.size(); axis-- > 0;) {
      const int64_t extent = typical_extent(program_, axes_[axis].end);
      if (extent >= kLongLastAxis)
        return periods_[axis] > 1 && extent >= kLongPhase * periods_[axis];
    }
    return false;
  }

  /// Adds the tensor of the phases, and returns the read of it.
  Expr split(Program& made, const std::string& name) const {
    Reduce reduction = reduction_;
    std::vector<Expr> conditions = conditions_;
    Substitution values;
    IndexRanges axes;
    Dims subscripts;
    for (const size_t axis : axes_in(axes_, reduce(reduction_))) {
      const IndexRange& own = axes_[axis];
      const int64_t period = periods_[axis];
      axes.push_back(own);
      subscripts.push_back(own.var);
      if (period == 1) continue;
      const Var phase = new_var(own.var->name + "_phase");
      axes.back() = in_steps(own, period, phase, values, conditions);
      subscripts.back() = floor_div(own.var, period);
      axes.insert(axes.end() - 1, {phase, {}, period});
      subscripts.insert(subscripts.end() - 1, floor_mod(own.var, period));
      if (!solved_[axis]) continue;
      const auto& [range, sign, shift] = *solved_[axis];
      const Expr first = phase * sign + shift;
      reduction.ranges[range] =
          in_steps(reduction.ranges[range], period, first - floor_div(first, period) * period,
                   values, conditions);
    }
    reduction.term = term_;
    for (const Expr& condition : std::views::reverse(conditions)) {
      const auto* inner = reduction.term.as<Select>();
      const bool joins = inner != nullptr && !reduction.term.same_as(term_);
      reduction.term = joins ? select(logical(condition, true, inner->condition), term_, idle())
                             : select(condition, term_, idle());
    }
    reduction.term = substitute(reduction.term, values);
    return element(add_definition(made, name, axes, reduce(std::move(reduction))), subscripts);
  }

 private:
  Expr idle() const { return identity_of(reduction_.reducer, reduction_.term.dtype()); }

  /// Parts the term from the conditions outside which it changes nothing.
  void take_conditions() {
    term_ = reduction_.term;
    while (const auto* choice = term_.as<Select>()) {
      const bool holds = equal(choice->if_false, idle());
      if (!holds && !equal(choice->if_true, idle())) return;
      each_consequence(choice->condition, holds, [&](const Expr& part, bool is_true) {
        conditions_.push_back(is_true ? part : negation(part));
      });
      term_ = Expr(holds ? choice->if_true : choice->if_false);
    }
  }

  /// The divisors of the quotients or the remainders of `var` in `e`, or 1 if they differ.
  int64_t divisor_in(const Expr& e, const Var& var, BinaryOp op) const {
    std::vector<int64_t> divisors;
    visit<Binary>(e, [&](const Binary& node) {
      if (node.op == op && uses(node.a, var))
        add_once(divisors, as_int(simplify(substitute(node.b, known_sizes_))).value_or(1));
    });
    return divisors.size() == 1 && divisors[0] > 1 ? divisors[0] : 1;
  }

  /// The period of an axis that the term takes apart itself, as in `x[i // 2 - r] * w[i % 2, r]`.
  int64_t written_period(const Var& var) const {
    const int64_t period = divisor_in(term_, var, BinaryOp::floor_div);
    return period == divisor_in(term_, var, BinaryOp::floor_mod) ? period : 1;
  }

  /// Notes the congruence that a condition states, in whatever spelling, if it does.
  bool solves(const Expr& written) {
    const std::vector<size_t> axes = axes_in(axes_, written);
    const std::vector<size_t> ranges = axes_in(reduction_.ranges, written);
    const auto condition = indices_.value_of(substitute(written, known_sizes_));
    if (!condition || axes.size() != 1 || ranges.size() != 1 || solved_[axes[0]] ||
        any_of(solved_, [&](const auto& other) { return other && other->range == ranges[0]; })) {
      return false;
    }
    const Var& i = axes_[axes[0]].var;
    const Var& r = reduction_.ranges[ranges[0]].var;
    const int64_t period = std::max(divisor_in(written, i, BinaryOp::floor_mod),
                                    divisor_in(written, i, BinaryOp::floor_div));
    if (period > kMostSolvedPhases) return false;
    // An index that stays within one period may be compared as it is.
    const Expr end = simplify(substitute(reduction_.ranges[ranges[0]].end, known_sizes_));
    const Expr start = as_int(end).value_or(kMaxExtent) <= period ? Expr(0) : r * period;
    // For each phase, the one remainder of the term's index for which the condition holds.
    std::vector<int64_t> firsts;
    for (int64_t phase = 0; period > 1 && phase < period; ++phase) {
      for (int64_t first = 0; first < period; ++first) {
        const auto holds =
            as_int(simplify(substitute(*condition, {{i, i * period + phase}, {r, start + first}})));
        if (!holds) return false;
        if (*holds != 0) firsts.push_back(first);
      }
      if (std::ssize(firsts) != phase + 1) return false;
    }
    if (firsts.empty()) return false;
    const int64_t sign = floor_mod(firsts[1] - firsts[0], period);
    for (int64_t phase = 0; phase < period; ++phase) {
      if (firsts[phase] != (sign * phase + firsts[0]) % period) return false;
    }
    periods_[axes[0]] = period;
    solved_[axes[0]] = {ranges[0], sign, firsts[0]};
    return true;
  }

  /// The range of the steps of `period` from `first` that `range` holds. Notes its index's value,
  /// and its end if that does not fall between two steps.
  IndexRange in_steps(const IndexRange& range, int64_t period, const Expr& first,
                      Substitution& values, std::vector<Expr>& conditions) const {
    const Expr end = substitute(range.end, known_sizes_);
    const IndexRange steps = {
        new_var(range.var->name), {}, program_.simplified(ceil_div(end, period))};
    values.emplace_back(range.var, steps.var * period + first);
    if (!is_const(program_.simplified(floor_mod(end, period)), 0))
      conditions.insert(conditions.begin(), lt(range.var, end));
    return steps;
  }

  const Program& program_;
  const IndexRanges& axes_;
  const Reduce& reduction_;
  IndexFacts indices_;
  Substitution known_sizes_;
  Expr term_;
  std::vector<Expr> conditions_;
  std::vector<int64_t> periods_;
  std::vector<std::optional<Congruence>> solved_;
};

/// Only the reductions that every element evaluates are split.
Expr with_phases(const Program& program, Program& made, const Op& op, const Expr& e) {
  const auto* reduction = e.as<Reduce>();
  if (e.as<Select>() != nullptr) return e;
  if (reduction == nullptr) {
    return map_children(e,
                        [&](const Expr& child) { return with_phases(program, made, op, child); });
  }
  if (reduction->finds_position || e.dtype() == DType::index || has_node<Reduce>(reduction->term) ||
      !are_fixed(program, reduction->ranges)) {
    return e;
  }
  const PhaseSplitter splitter(program, *op.as<Define>(), *reduction);
  return splitter.pays() ? splitter.split(made, op.tensor->name + ".phases") : e;
}

}  // namespace

std::optional<Program> split_phases(const Program& program, int64_t /*size*/) {
  return change_ops(program, [&](Program& made, const Op& op) -> std::optional<Op> {
    const auto* define = op.as<Define>();
    if (define == nullptr || is_ordered(op) || looks_up(define->value)) return std::nullopt;
    const Expr value = with_phases(program, made, op, define->value);
    if (value.same_as(define->value)) return std::nullopt;
    return Op{op.tensor, op.label, Define{define->axes, value}};
  });
}

}  // namespace tw::program
