// A reduction that starts again for each result, as a scan that goes on from the last.

#include "arith/linear.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/guarded.h"
#include "program/rewrites/normal_forms.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// With fewer terms, vectors of results that each start again are as fast.
constexpr int64_t kShortestScan = 24;
/// The additions in a row that a long sum of floats may take.
constexpr int64_t kLongestChain = 128;

/// The terms along one range, each of which may be a reduction over the others.
struct Series {
  Reducer reducer;
  IndexRanges axes;  ///< Of its scan.
  size_t along;
  Expr term;

  const IndexRange& steps() const { return axes[along]; }
  /// The subscripts of its scan, with these in place of the step.
  Dims at(const Dims& step) const {
    Dims subscripts = indices_of(axes);
    const auto place = subscripts.erase(subscripts.begin() + static_cast<ptrdiff_t>(along));
    subscripts.insert(place, step.begin(), step.end());
    return subscripts;
  }
};

Buffer scan_of(Program& made, const std::string& name, const Series& series) {
  const Var& step = series.steps().var;
  const DType type = series.term.dtype();
  const bool is_logical = type == DType::boolean;
  const BinaryOp any_or_all = series.reducer == Reducer::max ? BinaryOp::bit_or : BinaryOp::bit_and;
  return add_scan(made, name, type, series.axes, [&](const Buffer& own) {
    return binary(
        is_logical ? any_or_all : operator_of(series.reducer), series.term,
        select(lt(0, step), load(own, series.at({step - 1})), identity_of(series.reducer, type)));
  });
}

/// No chain of additions is long: a scan within each block, plus the sum of the blocks before it,
/// which is a running sum again.
Expr blocked_total(Program& made, const std::string& name, const Series& series, const Expr& last) {
  const IndexRange& steps = series.steps();
  const IndexRange blocks = {new_var("block"), {}, ceil_div(steps.end, kLongestChain)};
  const IndexRange inner = {new_var(steps.var->name), {}, kLongestChain};
  const Expr step = blocks.var * kLongestChain + inner.var;
  Series within = series;
  within.axes[series.along] = blocks;
  const IndexRanges coarse = within.axes;
  within.axes.insert(within.axes.begin() + static_cast<ptrdiff_t>(++within.along), inner);
  within.term = select(lt(step, steps.end), at_indices(series.term, {steps}, {step}),
                       number(series.term.type(), 0));
  const Buffer parts = scan_of(made, name, within);
  const IndexRange earlier = {new_var("earlier"), {}, blocks.var};
  const Expr of_block = load(parts, series.at({earlier.var, kLongestChain - 1}));
  const Buffer before = add_definition(made, name + ".before", coarse,
                                       reduced_over(Reducer::sum, {earlier}, of_block));
  const Expr block = floor_div(last, kLongestChain);
  return binary(BinaryOp::add, load(before, series.at({block})),
                load(parts, series.at({block, floor_mod(last, kLongestChain)})));
}

/// The terms up to `last` combined, as accurately as the reduction would have.
Expr total_up_to(Program& made, const std::string& name, Series series, const Expr& last) {
  const DType type = series.term.dtype();
  const bool is_long = series.reducer == Reducer::sum && is_float(type) &&
                       Scope(made, {}).bounds(series.steps().end).hi > kLongestChain;
  if (is_long && type == DType::f64) {
    // The last block's padding must not reach a reduction that may become a scan in its turn.
    if (has_node<Reduce>(series.term))
      series.term = stored_over(made, name + ".term", series.axes, series.term);
    return blocked_total(made, name, series, last);
  }
  if (is_long) series.term = cast(DType::f64, series.term);
  return cast(type, load(scan_of(made, name, series), series.at({last})));
}

std::optional<Expr> by_scan(Program& made, const Op& op, const Scope& scope, Guarded others,
                            size_t range, size_t condition) {
  const IndexRange steps = others.ranges[range];
  const std::optional<Bound> bound = bound_on(others.conditions[condition], steps.var);
  if (!bound || std::abs(bound->step) != 1 || scope.bounds(steps.end).hi < kShortestScan ||
      !axes_in(others.ranges, bound->rest.to_expr()).empty())
    return std::nullopt;
  others.ranges.erase(others.ranges.begin() + static_cast<ptrdiff_t>(range));
  others.conditions.erase(others.conditions.begin() + static_cast<ptrdiff_t>(condition));
  Series series = {others.reducer, {}, 0, reduction_from(others)};

  // The results along an index that only the bound has share their terms.
  const IndexRanges sharing = filtered(scope.used_by(bound->rest.to_expr()), [&](const auto& own) {
    return !uses(series.term, own.var) && is_fixed(made, own) && scope.bounds(own.end).hi > 8;
  });
  if (sharing.empty() || loads_from(series.term, op.tensor)) return std::nullopt;
  for (const IndexRange& own : scope.ranges()) {
    if (own.var == sharing[0].var) {
      series.along = series.axes.size();
      series.axes.push_back(steps);
    } else if (uses(series.term, own.var)) {
      if (!is_fixed(made, own)) return std::nullopt;
      series.axes.push_back(own);
    }
  }
  Expr last = bound->rest.to_expr();
  if (bound->step > 0) {
    series.term = at_indices(series.term, {steps}, {steps.end - 1 - steps.var});
    last = steps.end - 1 + last;
  }
  last = min(last, steps.end - 1);
  last = scope.value_of(last).value_or(last);
  const Expr total = total_up_to(made, op.tensor->name + ".running", series, last);
  return scope.proves(le(0, last))
             ? total
             : select(le(0, last), total, identity_of(series.reducer, total.dtype()));
}

}  // namespace

std::optional<Program> scan_running_sums(const Program& program, int64_t) {
  return change_parts(
      program,
      [](Program& made, const Op& op, const Scope& scope, const Expr& part) -> std::optional<Expr> {
        const std::optional<Guarded> guarded = guarded_part(scope, part);
        for (size_t range = 0; guarded && range < guarded->ranges.size(); ++range) {
          for (size_t condition = 0; condition < guarded->conditions.size(); ++condition) {
            if (auto total = by_scan(made, op, scope, *guarded, range, condition)) return total;
          }
        }
        return std::nullopt;
      });
}

}  // namespace tw::program
