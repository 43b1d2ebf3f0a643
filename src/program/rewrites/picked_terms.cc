// Work of which an index picks a part, as that part alone.
//
//   sum(x[t, d] * w[e, d] if pick[t] == e else 0 for e < E, d < D)
//   =>  sum(x[t, d] * w[clamp(pick[t], 0, E - 1), d] if 0 <= pick[t] < E else 0 for d < D)
#include <functional>
#include <optional>

#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Whether `e` is the index in some integer type that holds all its values.
bool is_index(const Scope& scope, const Expr& e, const IndexRange& range) {
  if (const auto* fitted = e.as<Fit>()) return is_index(scope, fitted->value, range);
  const auto* conversion = e.as<Cast>();
  if (conversion == nullptr) return e.same_as(range.var);
  return is_integer(e.dtype()) && scope.bounds(range.end).hi - 1 <= values_of(e.dtype()).hi &&
         is_index(scope, conversion->value, range);
}

std::optional<Expr> picked_term(Program& made, const Op& op, const Scope& scope, const Expr& part) {
  const auto* node = part.as<Reduce>();
  const auto* choice = node != nullptr ? node->term.as<Select>() : nullptr;
  const Binary* equation = choice != nullptr ? as_binary(choice->condition, BinaryOp::eq) : nullptr;
  if (equation == nullptr || gives_position(*node) || loads_from(part, op.tensor) ||
      !equal(choice->if_false, identity_of(node->reducer, node->term.dtype())) ||
      !are_fixed(made, node->ranges))
    return std::nullopt;
  for (const IndexRange& range : node->ranges) {
    const bool is_first = is_index(scope, equation->a, range);
    const Expr& data = is_first ? equation->b : equation->a;
    if ((!is_first && !is_index(scope, equation->b, range)) || is_pure(data) ||
        !axes_in(node->ranges, data).empty() || !scope.proves(lt(0, range.end)) ||
        !only_subscripts(choice->if_true, range))
      continue;
    const Expr pick = converted(DType::i64, data);
    const Expr zero = number(DType::i64, 0);
    const Expr last = converted(DType::i64, range.end - 1);
    const Expr inside = binary(BinaryOp::min, binary(BinaryOp::max, pick, zero), last);
    const Expr term =
        select(logical(le(zero, pick), true, le(pick, last)),
               substitute(choice->if_true, {{range.var, trusted(inside)}}), choice->if_false);
    const IndexRanges rest =
        filtered(node->ranges, [&](const IndexRange& other) { return other.var != range.var; });
    // A sum starts from 0, which turns -0 into 0.
    if (rest.empty() && node->reducer == Reducer::sum) return choice->if_false + term;
    return reduced_over(node->reducer, rest, term);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Program> read_picked_terms(const Program& program, int64_t) {
  return change_parts(program, std::ref(picked_term));
}

}  // namespace tw::program
