// Extents, and the ranges of reductions and scatters.
//
// An axis always has an extent made of sizes. Where a range's bounds depend on indices or tensors,
// the axis has room for all that they may hold, and a condition picks what they do hold. Lowering
// turns that condition back into the bounds of a loop.
#include <utility>

#include "analysis/conditions.h"
#include "analysis/value_range.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/print.h"
#include "program/stages/translate.h"
#include "support/lists.h"

namespace tw::lang {
namespace {

using Kind = Term::Kind;

/// A larger divisor could make an extent overflow.
constexpr int64_t kLongestPage = int64_t{1} << 16;

bool is_name(const Term& term, const std::string& name) {
  return term.kind == Kind::name && term.word == name;
}

bool mentions(const Term& term, const std::string& name) {
  return is_name(term, name) || term.kind == Kind::reduction ||
         any_of(term.operands, [&](const Term& operand) { return mentions(operand, name); });
}

/// Whether the term moves by one with each step of `index`.
bool steps_with(const Term& term, const std::string& index) {
  if (term.kind != Kind::infix || (term.word != "+" && term.word != "-"))
    return is_name(term, index);
  const bool in_first = mentions(term.operands[0], index);
  return in_first != mentions(term.operands[1], index) &&
         steps_with(term.operands[in_first ? 0 : 1], index);
}

Expr wide(const Expr& bound) { return converted(DType::i64, bound); }

/// The most that `end - start` can be, from their types.
int64_t longest_range(const Expr& start, const Expr& end) {
  const auto* widened = end.as<Cast>();
  if (!is_const(start, 0) || widened == nullptr) return kMaxExtent;
  return std::clamp<int64_t>(value_range(widened->value).hi, 1, kMaxExtent);
}

}  // namespace

Expr Translator::size_expression(const Term& term) {
  overflow_ = Overflow::refused;
  Expr result = value(term).expr;
  overflow_ = Overflow::wraps;
  if (result.dtype() != DType::index) {
    text_.fail(term.at, "'{}' is too large or too complex for an extent", quote(term));
  }
  return simplify(std::move(result), domain_.size_facts());
}

Expr Translator::parameter_extent(const Term& term) {
  Expr extent = size_expression(term);
  const int64_t count = as_int(extent).value_or(0);
  if (count < 0) {
    text_.fail(term.at, "the extent '{}' is {}, but cannot be negative", quote(term), count);
  }
  if (count > kMaxExtent) {
    text_.fail(term.at, "the extent '{}' is {}; the limit is {}", quote(term), count, kMaxExtent);
  }
  return extent;
}

Expr Translator::clamped(Expr count) {
  // No call checks an extent inside the kernel, so one that open sizes make negative is empty.
  return domain_.size_facts().proves(le(0, count)) ? count : max(std::move(count), 0);
}

bool Translator::is_ragged(const Term& bound) {
  if (bound.kind == Kind::name) return !bindings_.sizes.contains(bound.word);
  return bound.kind == Kind::read || bound.kind == Kind::reduction ||
         any_of(bound.operands, [&](const Term& operand) { return is_ragged(operand); });
}

Span Translator::enter_range(const Range& range, const std::vector<const Term*>& users) {
  TW_CHECK(range.end.has_value());
  std::optional<Span> span;
  if ((range.start && is_ragged(*range.start)) || is_ragged(*range.end)) {
    const Expr start = range.start ? value(*range.start).expr : 0;
    const Expr end = value(*range.end).expr;
    span = span_of_indices(range, start, end);
    if (!span) span = span_of_data(range, start, end, users);
  } else {
    span = fixed_span(range);
  }
  const Var& var = span->axis.var;
  bindings_.integers[range.index.text] =
      span->origin.dtype() == DType::index ? var + span->origin : wide(var) + span->origin;
  domain_.enter(span->axis);
  if (span->condition.defined()) domain_.assume(span->condition);
  return *std::move(span);
}

Span Translator::fixed_span(const Range& range) {
  TW_CHECK(range.end.has_value());
  const Expr start = range.start ? size_expression(*range.start) : 0;
  Expr count = range.start ? size_expression(*range.end) - start : parameter_extent(*range.end);
  count = clamped(simplify(std::move(count), domain_.size_facts()));
  if (as_int(count) > kMaxExtent || std::abs(as_int(start).value_or(0)) > kMaxExtent) {
    text_.fail(range.index.at, "the range of '{}' is too large; the limit is {}", range.index.text,
               kMaxExtent);
  }
  return {{new_var(range.index.text), std::move(count), AxisKind::reduction}, start};
}

std::optional<Span> Translator::span_of_indices(const Range& range, const Expr& start,
                                                const Expr& end) {
  if (start.dtype() != DType::index || end.dtype() != DType::index) return std::nullopt;
  Facts& sizes = domain_.size_facts();
  Span span{{new_var(range.index.text), simplify(end - start, sizes), AxisKind::reduction}, start};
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
  const Expr index = span.axis.var + span.origin;
  span.condition =
      simplify(conjunction(std::array{le(start, index), lt(index, end)}), domain_.facts());
  if (is_const(span.condition, 1)) span.condition = {};
  return span;
}

Span Translator::span_of_data(const Range& range, const Expr& start, const Expr& end,
                              const std::vector<const Term*>& users) {
  std::optional<Room> room;
  for (const Term* user : users) find_room(*user, range.index.text, room);
  const Expr extent = room ? room->extent : Expr(longest_range(start, end));
  Span span{{new_var(range.index.text), extent, AxisKind::reduction}};
  if (!room && as_int(extent) >= kEndlessExtent) unbounded_.push_back(span.axis.var);

  const std::string place = text_.report(
      range.index.at,
      room ? fmt::format("the bounds of '{}' are out of range for '{}', which has room for {}",
                         range.index.text, room->tensor, to_string(extent))
           : fmt::format("the range of '{}' is too large; the limit is {}", range.index.text,
                         to_string(extent)));
  // An empty range reads nothing, wherever it lies.
  const auto checked = [&](Expr bound, const Expr& limit) {
    return select(lt(wide(start), wide(end)), checked_index(std::move(bound), limit, place), 0);
  };
  const Var& var = span.axis.var;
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

void Translator::find_room(const Term& term, const std::string& index, std::optional<Room>& room) {
  for (size_t d = 0; term.kind == Kind::read && d < term.operands.size(); ++d) {
    const Term& subscript = term.operands[d];
    const Expr& extent = bindings_.tensors.at(term.word)->shape[d];
    if (room && room->starts_at_zero) return;
    if (steps_with(subscript, index)) {
      room = {extent, is_name(subscript, index), term.word};
    } else if (subscript.word == "//" && is_name(subscript.operands[0], index)) {
      // As the position in a paged cache picks its page.
      const Term& divisor = subscript.operands[1];
      Expr page;
      if (divisor.kind == Kind::integer && divisor.integer <= kLongestPage) page = divisor.integer;
      if (divisor.kind == Kind::name && bindings_.sizes.contains(divisor.word))
        page = bindings_.integers.at(divisor.word);
      if (page.defined() && is_within(domain_.size_facts().bounds(page), {1, kLongestPage})) {
        room = {simplify(extent * page), true, term.word};
      }
    }
  }
  // What a condition guards need not be read at all.
  const bool is_lazy = term.kind == Kind::logical || term.kind == Kind::comparison;
  for (size_t i = 0; i < term.operands.size(); ++i) {
    const bool is_certain = term.kind == Kind::choice ? i == 1 : !is_lazy || i == 0;
    const bool is_guarded_by_range =
        term.kind == Kind::reduction && any_of(term.ranges, [&](const Range& r) {
          return (r.start && mentions(*r.start, index)) || (r.end && mentions(*r.end, index));
        });
    if (is_certain && !is_guarded_by_range) find_room(term.operands[i], index, room);
  }
}

}  // namespace tw::lang
