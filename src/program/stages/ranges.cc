// Extents, and the ranges of reductions and scatters.
//
// An axis always has an extent made of sizes. Where a range's bounds depend on indices or tensors,
// the axis has room for all that they may hold, and a condition picks what they do hold. Lowering
// turns that condition back into the bounds of a loop.
#include <tuple>
#include <utility>

#include "analysis/conditions.h"
#include "analysis/value_range.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/print.h"
#include "program/stages/translate.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// A larger divisor could make an extent overflow.
constexpr int64_t kLongestPage = int64_t{1} << 16;

Expr unfitted(const Expr& e) {
  const auto* node = e.as<Fit>();
  return node != nullptr ? node->value : e;
}

bool mentions(const Expr& e, const Var& index) { return uses(e, index) || has_node<Reduce>(e); }

/// Whether `e` moves by one with each step of `index`.
bool steps_with(const Expr& e, const Var& index) {
  const Expr bare = unfitted(e);
  const auto* node = bare.as<Binary>();
  if (node == nullptr || (node->op != BinaryOp::add && node->op != BinaryOp::sub))
    return bare.same_as(index);
  const bool in_first = mentions(node->a, index);
  return in_first != mentions(node->b, index) && steps_with(in_first ? node->a : node->b, index);
}

/// The data to which a subscript adds the range's index, if it has no indices but those of the
/// bounds.
Expr base_of(const Expr& subscript, const IndexRange& range) {
  const Binary* sum = as_binary(subscript, BinaryOp::add);
  if (sum == nullptr || has_node<Reduce>(subscript)) return {};
  const auto is_index = [&](const Expr& e) { return unfitted(e).same_as(range.var); };
  const auto is_outer = [&](const Var& var) { return moves_with(range, var); };
  const Expr& base = is_index(sum->a) ? sum->b : sum->a;
  const bool suits = (is_index(sum->a) || is_index(sum->b)) && base.dtype() == DType::i64 &&
                     has_node<Load>(base) && all_of(variables_of(base), is_outer);
  return suits ? base : Expr();
}

/// The `N` of `k < min(end, N)`, or of `max(start, 0) <= k < min(end, N)`.
Expr stated_room(const IndexRange& range) {
  const Binary* floor = as_binary(range.start, BinaryOp::max);
  const Binary* ceiling = as_binary(range.end, BinaryOp::min);
  if (ceiling == nullptr || (range.start.defined() && (floor == nullptr || !is_const(floor->b, 0))))
    return {};
  return ceiling->b.as<Fit>() != nullptr ? unfitted(ceiling->b) : Expr();
}

Expr wide(const Expr& bound) { return converted(DType::i64, bound); }

/// The most that `end - start` can be, from their types.
int64_t longest_range(const Expr& start, const Expr& end) {
  const auto* widened = end.as<Cast>();
  if (!is_const(start, 0) || widened == nullptr) return kMaxExtent;
  return std::clamp<int64_t>(value_range(widened->value).hi, 1, kMaxExtent);
}

}  // namespace

Expr Translator::size_expression(const Expr& e, const Origin& origin) {
  overflow_ = Overflow::refused;
  Expr result = value(e).expr;
  overflow_ = Overflow::wraps;
  if (result.dtype() != DType::index) {
    text_.fail(origin.at, "'{}' is too large or too complex for an extent", origin.spelling);
  }
  return simplify(std::move(result), domain_.size_facts());
}

Expr Translator::parameter_extent(const Expr& e, const Origin& origin) {
  Expr extent = size_expression(e, origin);
  const int64_t count = as_int(extent).value_or(0);
  if (count < 0) {
    text_.fail(origin.at, "the extent '{}' is {}, but cannot be negative", origin.spelling, count);
  }
  if (count > kMaxExtent) {
    text_.fail(origin.at, "the extent '{}' is {}; the limit is {}", origin.spelling, count,
               kMaxExtent);
  }
  return extent;
}

Expr Translator::clamped(Expr count) {
  // No call checks an extent inside the kernel, so one that open sizes make negative is empty.
  return domain_.size_facts().proves(le(0, count)) ? count : max(std::move(count), 0);
}

bool Translator::varies(const Expr& bound) const {
  return has_node<Load>(bound) || has_node<Reduce>(bound) ||
         any_of(variables_of(bound), [&](const Var& var) { return indices_.contains(var->id); });
}

bool Translator::is_ragged(const IndexRange& range) const {
  return varies(range.start) || varies(range.end);
}

Span Translator::enter_range(const IndexRange& range, const std::vector<Expr>& users) {
  std::optional<Span> span;
  counted_.erase(range.var->id);
  if (is_ragged(range)) {
    const Expr start = range.start.defined() ? value(range.start).expr : 0;
    const Expr end = value(range.end).expr;
    span = span_of_indices(range.var, start, end);
    if (!span) span = span_of_data(range, start, end, users);
  } else {
    span = fixed_span(range);
  }
  const Var& var = span->axis.var;
  indices_[range.var->id] =
      span->origin.dtype() == DType::index ? var + span->origin : wide(var) + span->origin;
  domain_.enter(span->axis);
  if (span->condition.defined()) domain_.assume(span->condition);
  return *std::move(span);
}

Span Translator::fixed_span(const IndexRange& range) {
  const bool has_start = range.start.defined();
  const Origin end = origins_.find(range.var, Origins::kEnd);
  const Expr start =
      has_start ? size_expression(range.start, origins_.find(range.var, Origins::kStart)) : 0;
  Expr count =
      has_start ? size_expression(range.end, end) - start : parameter_extent(range.end, end);
  count = clamped(simplify(std::move(count), domain_.size_facts()));
  if (as_int(count) > kMaxExtent || std::abs(as_int(start).value_or(0)) > kMaxExtent) {
    text_.fail(origins_.find(range.var).at, "the range of '{}' is too large; the limit is {}",
               range.var->name, kMaxExtent);
  }
  return {{new_var(range.var->name), std::move(count), AxisKind::reduction}, start};
}

std::optional<Span> Translator::span_of_indices(const Var& index, const Expr& start,
                                                const Expr& end) {
  if (start.dtype() != DType::index || end.dtype() != DType::index) return std::nullopt;
  Facts& sizes = domain_.size_facts();
  Span span{{new_var(index->name), simplify(end - start, sizes), AxisKind::reduction}, start};
  // A window that only moves needs no condition.
  const bool is_window = sizes.depends_only_on_sizes(span.axis.extent);
  if (!is_window) {
    const auto lowest = domain_.extreme(start, false);
    const auto highest = domain_.extreme(end, true);
    if (!lowest || !highest) return std::nullopt;
    span.origin = *lowest;
    span.axis.extent = simplify(*highest - *lowest, sizes);
  }
  span.axis.extent = clamped(span.axis.extent);
  if (as_int(span.axis.extent) > kMaxExtent) return std::nullopt;
  if (is_window) return span;

  const Domain::Scope scope(domain_);
  domain_.enter(span.axis);
  const Expr own = span.axis.var + span.origin;
  span.condition = simplify(conjunction(std::array{le(start, own), lt(own, end)}), domain_.facts());
  if (is_const(span.condition, 1)) span.condition = {};
  return span;
}

Span Translator::span_of_data(const IndexRange& range, const Expr& start, const Expr& end,
                              const std::vector<Expr>& users) {
  const Var& index = range.var;
  std::optional<Room> room;
  for (const Expr& user : users) find_room(user, index, room);
  if (const Expr most = room ? Expr() : stated_room(range); most.defined() && !varies(most))
    room = {clamped(size_expression(most, origins_.find(index, Origins::kEnd))), true};
  const Expr extent = room ? room->extent : Expr(longest_range(start, end));
  Span span{{new_var(index->name), extent, AxisKind::reduction}};
  if (!room && as_int(extent) >= kEndlessExtent) unbounded_.push_back(span.axis.var);

  const std::string place = text_.report(
      origins_.find(index).at,
      room ? fmt::format("the bounds of '{}' are out of range for '{}', which has room for {}",
                         index->name, room->tensor, to_string(extent))
           : fmt::format("the range of '{}' is too large; the limit is {}", index->name,
                         to_string(extent)));
  // An empty range reads nothing, wherever it lies.
  const auto checked = [&](Expr bound, const Expr& limit) {
    return select(lt(wide(start), wide(end)), checked_index(std::move(bound), limit, place), 0);
  };
  const Var& var = span.axis.var;
  // Under a count, as in `x[start[i] + q] for q < count[i]`, the axis is the subscript itself.
  if (const Expr base = room && !room->starts_at_zero ? base_of(room->subscript, range) : Expr();
      base.defined()) {
    const Expr shift = value(base).expr;
    const Expr first = is_const(start, 0) ? shift : shift + wide(start);
    span.origin = unary(UnaryOp::neg, shift);
    span.condition = conjunction(std::array{le(checked(first, extent), var),
                                            lt(var, checked(shift + wide(end), extent + 1))});
    counted_[index->id] = {base, var};
    return span;
  }
  if (!is_const(start, 0) && !(room && room->starts_at_zero)) {
    span.origin = start;
    span.condition = lt(var, checked(wide(end) - wide(start), extent + 1));
    return span;
  }
  // Checking the bounds once spares each read its own check.
  span.condition = lt(var, checked(wide(end), extent + 1));
  if (is_const(start, 0)) return span;
  const bool is_safe = start.dtype() == DType::index && domain_.facts().proves(le(0, start));
  span.condition = conjunction(
      std::array{le(is_safe ? start : checked(wide(start), extent), var), span.condition});
  return span;
}

Expr Translator::counted_axis(const Expr& subscript) const {
  const Binary* sum = as_binary(subscript, BinaryOp::add);
  if (sum == nullptr) return {};
  for (const auto& [base, index] : {std::tie(sum->a, sum->b), std::tie(sum->b, sum->a)}) {
    const Expr bare = unfitted(index);
    const auto* var = bare.as<Variable>();
    const auto found = var != nullptr ? counted_.find(var->id) : counted_.end();
    if (found != counted_.end() && equal(found->second.first, base)) return found->second.second;
  }
  return {};
}

void Translator::find_room(const Expr& e, const Var& index, std::optional<Room>& room) {
  const auto* read = e.as<Load>();
  for (size_t d = 0; read != nullptr && d < read->indices.size(); ++d) {
    if (room && room->starts_at_zero) return;
    const Expr& subscript = read->indices[d];
    const Expr& extent = bindings_.tensors.at(read->buffer)->shape[d];
    const Binary* quotient = as_binary(subscript, BinaryOp::floor_div);
    if (steps_with(subscript, index)) {
      room = {extent, subscript.same_as(index), read->buffer->name, subscript};
    } else if (quotient != nullptr && quotient->a.same_as(index)) {
      // As the position in a paged cache picks its page.
      const auto* size = quotient->b.as<Variable>();
      if (size != nullptr ? !bindings_.sizes.contains(size->id) : !as_int(quotient->b)) continue;
      const Operand page = value(quotient->b);
      if (is_within(domain_.size_facts().bounds(page.expr), {1, kLongestPage}))
        room = {simplify(extent * page.expr), true, read->buffer->name};
    }
  }
  // What a condition guards need not be read at all, nor what a range that moves with it does.
  if (const auto* node = e.as<Select>()) {
    find_room(node->condition, index, room);
  } else if (const auto* inner = e.as<Reduce>()) {
    const auto moves = [&](const IndexRange& range) {
      return mentions(range.start, index) || mentions(range.end, index);
    };
    if (any_of(inner->ranges, moves)) return;
    find_room(inner->term, index, room);
    find_room(inner->place, index, room);
  } else {
    each_child(e, [&](const Expr& child) { find_room(child, index, room); });
  }
}

}  // namespace tw::program
