// A sort of a few keys, by counting for each how many come before it. That takes no branch, so the
// lanes of a vector can each sort a row.
//
//   argsort(x[t + k] for k < 7)[r]
//   =>  rank[k, t] = sum(i32(key[j, t] comes before key[k, t]) for j < 7);
//       sum(k if rank[k, t] == r else 0 for k < 7)
#include <array>
#include <functional>
#include <optional>

#include "ir/build.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"

namespace tw::program {
namespace {

/// The comparisons grow with the square of the keys.
constexpr int64_t kMostKeys = 32;
constexpr double kLeastRows = 64;

/// An integer that compares as `key` sorts: both zeros are equal, and NaN is the largest.
Expr as_ordered(const Expr& key) {
  if (key.dtype() == DType::boolean) return cast(DType::i32, key);
  if (!is_float(key.dtype())) return key;
  const DType type = key.dtype() == DType::f64 ? DType::i64 : DType::i32;
  const Expr zero = number(key.type(), 0);
  const Expr size = cast(type, unary(UnaryOp::to_bits, unary(UnaryOp::abs, key)));
  return select(eq(key, key), select(lt(key, zero), unary(UnaryOp::neg, size), size),
                identity_of(Reducer::min, type));
}

std::optional<Expr> by_ranks(Program& made, const Op& op, const Scope& scope, const Expr& part) {
  const auto* sort = part.as<Reduce>();
  if (sort == nullptr || !is_sort(sort->reducer) || reads(part, op.tensor) ||
      sort->term.dtype() == DType::index || sort->place.dtype() != DType::index)
    return std::nullopt;
  const IndexRange& own = sort->ranges[0];
  const Scope inside = scope.with({own});
  if (!extraction_of(inside, sort->term) || scope.bounds(own.end).hi > kMostKeys ||
      !inside.is_safe(sort->term) || !scope.proves(le(0, sort->place)) ||
      !scope.proves(lt(sort->place, own.end)))
    return std::nullopt;
  IndexRanges axes = scope.used_by(sort->term);
  if (typical_points(made, axes) < kLeastRows) return std::nullopt;
  axes.insert(axes.end() - 1, {own.var, {}, own.end});

  const Expr key = extracted(made, op.tensor->name + ".key",
                             extraction_of(inside, as_ordered(widened(sort->term))).value());
  const IndexRange other = {new_var("other"), {}, own.end};
  const Expr rival = at_indices(key, {own}, {other.var});
  const bool ascends = sort->reducer == Reducer::ascending;
  const Expr& first = ascends ? rival : key;
  const Expr& second = ascends ? key : rival;
  const Expr wins_tie = conjunction(std::array{eq(first, second), lt(other.var, own.var)});
  const Expr comes_before = binary(BinaryOp::bit_or, lt(first, second), wins_tie);
  const Expr count =
      reduce({.reducer = Reducer::sum, .ranges = {other}, .term = cast(DType::i32, comes_before)});
  const Expr rank =
      element(add_definition(made, op.tensor->name + ".rank", axes, count), indices_of(axes));
  const Expr is_there = cast(DType::i32, eq(rank, cast(DType::i32, sort->place)));
  return converted(part.dtype(),
                   reduce({.reducer = Reducer::sum,
                           .ranges = {own},
                           .term = binary(BinaryOp::mul, is_there, cast(DType::i32, own.var))}));
}

}  // namespace

std::optional<Program> count_ranks(const Program& program, int64_t) {
  return change_parts(program, std::ref(by_ranks));
}

}  // namespace tw::program
