// A long sliding window as a few shorter ones, which neighbouring results share. Nothing is
// subtracted, so each result still depends on its own window alone.
#include <functional>

#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"

namespace tw::program {
namespace {

constexpr int64_t kShortestWindow = 24;
constexpr int64_t kPartsOfWindow = 6;

/// `term` depends on `result` and `tap` only through their sum.
Expr from_parts(Program& made, const Op& op, const Scope& scope, Reducer reducer, const Expr& term,
                const IndexRange& result, const Var& tap, int64_t taps) {
  const int64_t length = taps / kPartsOfWindow;
  const auto over = [&](int64_t count, FunctionRef<Expr(const Expr&)> value) {
    const IndexRange own = {new_var(tap->name), {}, count};
    return reduced_over(reducer, {own}, value(own.var));
  };
  const auto term_at = [&](const Expr& offset) { return at_indices(term, {{tap}}, {offset}); };
  IndexRanges axes = scope.used_by(term);
  Dims subscripts = indices_of(axes);
  const size_t along = *axis_of(axes, result.var);
  axes[along].end = result.end + (taps - length);
  const Buffer parts = add_definition(made, op.tensor->name + ".part", axes, over(length, term_at));
  Expr whole = over(taps / length, [&](const Expr& part) {
    subscripts[along] = result.var + part * length;
    return load(parts, subscripts);
  });
  if (taps % length == 0) return whole;
  const Expr rest =
      over(taps % length, [&](const Expr& last) { return term_at(last + taps / length * length); });
  return binary(operator_of(reducer), whole, rest);
}

std::optional<Expr> split_window(Program& made, const Op& op, const Scope& scope,
                                 const Expr& part) {
  const auto* node = part.as<Reduce>();
  if (node == nullptr || node->ranges.size() != 1 || gives_position(*node) ||
      part.dtype() == DType::boolean || part.dtype() == DType::index)
    return std::nullopt;
  const IndexRanges used = scope.used_by(part);
  const IndexRange& range = node->ranges[0];
  const Expr start = range.start.defined() ? range.start : 0;
  if (start.dtype() != DType::index || range.end.dtype() != DType::index) return std::nullopt;
  const int64_t taps = as_int(scope.value_of(range.end - start).value_or(0)).value_or(0);
  if (taps < kShortestWindow || looks_up(part) || loads_from(part, op.tensor) ||
      !are_fixed(made, used))
    return std::nullopt;

  const Var tap = new_var(range.var->name);
  for (const Expr& index : {start + tap, start + (taps - 1) - tap}) {
    const Expr term = substitute(node->term, {{range.var, index}});
    for (const IndexRange& result : used) {
      if (typical_extent(made, result.end) < taps || !uses(term, result.var)) continue;
      const Expr shifted = substitute(term, {{result.var, result.var + tap}, {tap, 0}});
      if (equal(simplify(term), simplify(shifted)))
        return from_parts(made, op, scope, node->reducer, term, result, tap, taps);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Program> split_long_windows(const Program& program, int64_t) {
  return change_parts(program, std::ref(split_window));
}

}  // namespace tw::program
