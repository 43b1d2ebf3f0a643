// A sort of a few keys, by counting for each how many come before it. That takes no branch, so the
// lanes of a vector can each sort a row.
//
//   argsort(x[t + k] for k < 7)[r]
//   =>  rank[k, t] = sum(i32(key[j, t] comes before key[k, t]) for j < 7);
//       sum(k if rank[k, t] == r else 0 for k < 7)
//
// Where one place is wanted, as for a median, the counts may be written out. Each pair of keys is
// then compared once, and a read at the result chooses among its few elements with no gather.
#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"

namespace tw::program {
namespace {

/// The comparisons grow with the square of the keys.
constexpr int64_t kMostKeys = 32;
constexpr int64_t kMostWrittenKeys = 25;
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

/// Null unless it is a sort of a few keys, for each of many rows, that cannot fail.
const Reduce* as_short_sort(const Op& op, const Scope& scope, const Expr& part) {
  const auto* sort = part.as<Reduce>();
  if (sort == nullptr || !is_sort(sort->reducer) || loads_from(part, op.tensor) ||
      sort->term.dtype() == DType::index || sort->place.dtype() != DType::index)
    return nullptr;
  const IndexRange& own = sort->ranges[0];
  const Scope inside = scope.with({own});
  const bool suits = extraction_of(inside, sort->term) && scope.bounds(own.end).hi <= kMostKeys &&
                     inside.is_safe(sort->term) && scope.proves(le(0, sort->place)) &&
                     scope.proves(lt(sort->place, own.end)) &&
                     typical_points(scope.program(), scope.used_by(sort->term)) >= kLeastRows;
  return suits ? sort : nullptr;
}

std::optional<Expr> by_ranks(Program& made, const Op& op, const Scope& scope, const Expr& part) {
  const Reduce* sort = as_short_sort(op, scope, part);
  if (sort == nullptr) return std::nullopt;
  const IndexRange& own = sort->ranges[0];
  const Scope inside = scope.with({own});
  IndexRanges axes = scope.used_by(sort->term);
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
  const Expr count = reduced_over(Reducer::sum, {other}, cast(DType::i32, comes_before));
  const Expr rank = stored_over(made, op.tensor->name + ".rank", axes, count);
  const Expr is_there = cast(DType::i32, eq(rank, cast(DType::i32, sort->place)));
  return converted(part.dtype(),
                   reduced_over(Reducer::sum, {own}, is_there * cast(DType::i32, own.var)));
}

/// `e` with plain subscripts, where constants have taken the place of data or of indices.
Expr with_settled_subscripts(const Scope& scope, const Expr& e) {
  return with_subscripts(
      e, [&](const Expr& at, const Expr&) { return scope.value_of(at).value_or(at); });
}

/// The element that `e` is a copy of, or else `e`.
Expr through_copies(const Program& program, const Expr& e) {
  const Expr source = through_maps(program, e);
  return source.as<Load>() != nullptr && !looks_up(source) ? source : e;
}

/// The term of a sort as a read of integers. A window's keys are made once for all its rows.
Expr ordered_key(Program& made, const Op& op, const Scope& inside, const Expr& term) {
  Expr own = through_copies(made, term);
  const Load* read = as_element(own);
  if (read != nullptr && is_integer(own.dtype())) return own;
  const std::string name = op.tensor->name + ".key";
  const IndexRanges all = read != nullptr ? new_axes(read->buffer->shape) : IndexRanges();
  if (read == nullptr || typical_points(made, all) > typical_points(made, inside.used_by(own)))
    return extracted(made, name, extraction_of(inside, as_ordered(widened(own))).value());
  const Expr value = as_ordered(element(read->buffer, indices_of(all)));
  return load(add_definition(made, name, all, value), read->indices);
}

/// The one of `values` whose key comes to the sort's place.
Expr chosen_by_rank(const Reduce& sort, int64_t place, const std::vector<Expr>& keys,
                    const std::vector<Expr>& values) {
  // Counts as wide as the keys take the masks of comparisons as they are.
  const DType type = unsigned_like(keys[0].dtype());
  const auto overtakes = [&](size_t later, size_t earlier) {
    return cast(type, sort.reducer == Reducer::ascending ? lt(keys[later], keys[earlier])
                                                         : lt(keys[earlier], keys[later]));
  };
  Expr chosen = values.back();
  for (size_t k = 0; k + 1 < keys.size(); ++k) {
    Expr moves = overtakes(keys.size() - 1, k);
    for (size_t other = 0; other + 1 < keys.size(); ++other) {
      if (other != k) moves = other > k ? moves + overtakes(other, k) : moves - overtakes(k, other);
    }
    chosen = select(eq(moves, int_imm(type, place - static_cast<int64_t>(k))), values[k], chosen);
  }
  return chosen;
}

/// What `value` gives for the index that a sort puts at its one place.
std::optional<Expr> written_out(Program& made, const Op& op, const Scope& scope, const Expr& part,
                                FunctionRef<Expr(const Expr&)> value) {
  const Reduce* sort = as_short_sort(op, scope, part);
  if (sort == nullptr) return std::nullopt;
  const IndexRange& own = sort->ranges[0];
  const Interval count = scope.bounds(own.end);
  const Interval place = scope.bounds(sort->place);
  if (!count.is_point() || count.lo < 2 || count.lo > kMostWrittenKeys || !place.is_point() ||
      typical_points(made, scope.ranges()) > typical_points(made, scope.used_by(part)))
    return std::nullopt;
  std::vector<Expr> values;
  for (int64_t k = 0; k < count.lo; ++k) {
    const Expr one = with_settled_subscripts(scope, value(int_imm(DType::i64, k)));
    if (!scope.is_safe(one)) return std::nullopt;
    values.push_back(with_settled_subscripts(scope, through_copies(made, one)));
  }
  const Expr key = ordered_key(made, op, scope.with({own}), sort->term);
  std::vector<Expr> keys;
  keys.reserve(count.lo);
  for (int64_t k = 0; k < count.lo; ++k)
    keys.push_back(with_settled_subscripts(scope, at_indices(key, {own}, {k})));
  return chosen_by_rank(*sort, place.lo, keys, values);
}

std::optional<Expr> written_position(Program& made, const Op& op, const Scope& scope,
                                     const Expr& part) {
  const std::optional<Expr> position =
      written_out(made, op, scope, part, [](const Expr& k) { return converted(DType::i32, k); });
  return position ? std::optional(converted(DType::i64, *position)) : std::nullopt;
}

/// The sort may stand in the subscripts, or be a tensor that only this op reads.
std::optional<Expr> written_read(const std::map<Buffer, Uses>& uses, Program& made, const Op& op,
                                 const Scope& scope, const Expr& part) {
  const Load* read = is_narrow_float(part.dtype()) ? nullptr : as_element(part);
  if (read == nullptr) return std::nullopt;
  Expr position;
  for (const Expr& index : read->indices) {
    visit_exprs(index, [&](const Expr& e) {
      if (!position.defined() && (e.as<Load>() != nullptr || e.as<Reduce>() != nullptr))
        position = e;
    });
  }
  if (!position.defined()) return std::nullopt;
  Expr sort = position;
  if (const auto* stored = position.as<Load>()) {
    const auto use = uses.find(stored->buffer);
    if (use == uses.end() || !use->second.is_private() || loads_from(position, op.tensor) ||
        made[stored->buffer].as<Define>() == nullptr || is_scan(made[stored->buffer]) ||
        !scope.is_safe(position))
      return std::nullopt;
    sort = value_at(*made[stored->buffer].as<Define>(), stored->indices);
  }
  return written_out(made, op, scope, sort, [&](const Expr& k) {
    return rewrite_exprs(part, [&](Expr e) { return equal(e, position) ? k : e; });
  });
}

}  // namespace

std::optional<Program> count_ranks(const Program& program, int64_t) {
  return change_parts(program, std::ref(by_ranks));
}

std::optional<Program> write_out_ranks(const Program& program, int64_t) {
  const std::map<Buffer, Uses> uses = uses_of(program);
  const std::optional<Program> chosen =
      change_parts(program, [&](Program& made, const Op& op, const Scope& scope, const Expr& part) {
        return written_read(uses, made, op, scope, part);
      });
  const auto positions = change_parts(chosen ? *chosen : program, std::ref(written_position));
  return positions ? positions : chosen;
}

}  // namespace tw::program
