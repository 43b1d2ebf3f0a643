#include "program/stages/translate.h"

#include <cmath>
#include <limits>
#include <utility>

#include "arith/simplify.h"
#include "front/lang/operations.h"
#include "front/lang/typing.h"
#include "ir/build.h"
#include "ir/print.h"
#include "support/lists.h"

namespace tw::lang {
namespace {

using Kind = Term::Kind;

/// The values of `type` that an `i64` can hold.
Interval range_of(DType type) {
  if (type == DType::u64) return {.lo = 0};
  return {as_int(identity_of(Reducer::max, type)).value_or(0),
          as_int(identity_of(Reducer::min, type)).value_or(0)};
}

Expr related(std::string_view relation, Expr a, Expr b) {
  if (relation[0] == '>') std::swap(a, b);
  if (relation == "==") return eq(std::move(a), std::move(b));
  if (relation == "!=") return binary(BinaryOp::ne, std::move(a), std::move(b));
  if (a.dtype() == DType::boolean) {
    a = cast(DType::u8, std::move(a));
    b = cast(DType::u8, std::move(b));
  }
  return relation.ends_with('=') ? le(std::move(a), std::move(b)) : lt(std::move(a), std::move(b));
}

/// The index for an `i64` value of its axis.
Expr index_at(const Span& span, Expr position) {
  if (is_const(span.origin, 0)) return position;
  return binary(BinaryOp::add, std::move(position), converted(DType::i64, span.origin));
}

bool has_reduction(const Term& term) {
  return term.kind == Kind::reduction || any_of(term.operands, has_reduction);
}

std::string described(const Escape& escape) {
  const std::string lowest = to_string(escape.lowest);
  const std::string highest = to_string(escape.highest);
  return lowest == highest ? "is " + lowest : fmt::format("runs from {} to {}", lowest, highest);
}

std::string described(const Substitution& point) {
  const auto parts = mapped(point, [](const auto& entry) {
    return fmt::format("{} = {}", entry.first->name, to_string(entry.second));
  });
  return parts.empty() ? "" : " at " + joined(parts);
}

/// The value of sums, products and powers of whole literals, with no limit of 64 bits.
std::optional<long double> literal_arithmetic(const Term& term) {
  if (term.kind == Kind::integer) return term.integer;
  if (term.kind != Kind::infix && term.kind != Kind::prefix) return std::nullopt;
  const auto a = term.kind == Kind::infix ? literal_arithmetic(term.operands[0]) : 0;
  const auto b = a ? literal_arithmetic(term.operands.back()) : std::nullopt;
  if (!a || !b) return std::nullopt;
  if (term.word == "+") return *a + *b;
  if (term.word == "-") return *a - *b;
  if (term.word == "*") return *a * *b;
  if (term.word == "<<") return *a * std::exp2(*b);
  return term.word == "**" ? std::optional(std::pow(*a, *b)) : std::nullopt;
}

bool has_huge_constant(const Term& term) {
  const std::optional<long double> exact = literal_arithmetic(term);
  if (exact) return std::abs(*exact) > std::numeric_limits<int64_t>::max();
  // Hashes wrap on purpose, and then take some of the bits.
  return term.kind == Kind::infix && term.word != "&" && term.word != "%" && term.word != ">>" &&
         any_of(term.operands, has_huge_constant);
}

}  // namespace

// Terms, and how they adapt.

Operand Translator::value(const Term& term, DType floats) {
  const DType type = term.type.adapts_as_float() ? floats : term.type.dtype;
  switch (term.kind) {
    case Kind::integer: {
      const auto bits = static_cast<int64_t>(term.integer);
      return term.type.adapts ? integer_constant(bits) : Operand{int_imm(type, bits)};
    }
    case Kind::real: return real(term, type);
    case Kind::name: {
      const Expr& named = bindings_.integers.at(term.word);
      if (named.dtype() != DType::index) return {named};
      return {named, domain_.facts().bounds(named), named.as<Binary>() != nullptr ? 2 : 1};
    }
    case Kind::read: return read(term, type);
    case Kind::prefix:
      if (is_lowest_integer(term)) return integer_constant(Interval::kLowest);
      return unary_operation(term.word == "-" ? UnaryOp::neg : UnaryOp::invert, term, type);
    case Kind::infix: {
      const Operand a = operand_of(term, 0, type);
      return binary_operation(binary_op(term.word), a, operand_of(term, 1, type), term);
    }
    case Kind::logical: return {logical(term)};
    case Kind::comparison: {
      const DType compared = floats_compared(term);
      return {comparisons(term, 0, value(term.operands[0], compared), compared)};
    }
    case Kind::choice:
      return choice(term, [&](const Term& side) -> Operand {
        if (!term.type.adapts_as_integer()) return {value_as(type, side)};
        const Operand whole = value(side);
        return {converted(DType::i64, whole.expr), whole.range};
      });
    case Kind::call: return call(term, type);
    case Kind::reduction: return embedded_reduction(term, type);
  }
  internal_error("unknown kind of term");
}

Expr Translator::value_as(DType type, const Term& term) {
  // Converting each side keeps `1 if c else 0` out of 64-bit lanes.
  if (term.kind == Kind::choice && term.type.adapts_as_integer()) {
    return choice(term, [&](const Term& side) { return Operand{value_as(type, side)}; }).expr;
  }
  return adapted(type, value(term, floats_for(type)), term);
}

Expr Translator::adapted(DType type, const Operand& operand, const Term& term) {
  if (term.type.adapts_as_integer() && !is_float(type)) return fitted(type, operand, term);
  // Where it meets a float, 10 ** 20 must not wrap.
  if (term.type.adapts_as_integer() && has_huge_constant(term)) {
    if (const auto exact = literal_arithmetic(term))
      return float_imm(type, static_cast<double>(*exact));
    text_.fail(term.at, "'{}' holds a constant that does not fit in i64; write it as a float",
               quote(term));
  }
  return converted(type, operand.expr);
}

Expr Translator::fitted(DType type, const Operand& operand, const Term& term) {
  const Interval room = range_of(type);
  Interval range = operand.range;
  Expr whole = operand.expr;
  const bool is_index = whole.dtype() == DType::index;
  if (is_index) {
    whole = simplify(std::move(whole), domain_.facts());
    range = intersection(range, domain_.facts().bounds(whole));
  }
  const bool fits =
      (range.lo >= room.lo && range.hi <= room.hi) || (domain_.is_empty() && !as_int(whole)) ||
      (is_index && !as_int(whole) && domain_.confines(whole, room.lo, std::min(room.hi, range.hi)));
  if (fits) return converted(type, std::move(whole));

  const std::string remedy = fmt::format("write {}({}) to let it wrap", name_of(type), quote(term));
  if (as_int(whole)) {
    text_.fail(term.at, "{} does not fit in {}; {}", range.lo, name_of(type), remedy);
  }
  if (!has_open_sizes_) {
    text_.fail(
        term.at, "'{}' may not fit in {}{}; {}", quote(term), name_of(type),
        range.is_bounded() ? fmt::format(", as it runs from {} to {}", range.lo, range.hi) : "",
        remedy);
  }
  // Whether it fits may depend on sizes that only the call knows, so the call checks it.
  const int64_t count = std::min(room.hi - room.lo, int64_t{1} << 62) + 1;
  const Expr least = int_imm(DType::i64, room.lo);
  const Expr checked = checked_index(
      binary(BinaryOp::sub, converted(DType::i64, std::move(whole)), least), count,
      text_.report(term.at,
                   fmt::format("'{}' does not fit in {}; {}", quote(term), name_of(type), remedy)));
  return cast(type, binary(BinaryOp::add, cast(DType::i64, checked), least));
}

Operand Translator::real(const Term& term, DType type) const {
  if (std::isinf(round_to(type, term.real)) && !std::isinf(term.real)) {
    text_.fail(term.at, "{} does not fit in {}; write 'inf', or compute in f64", quote(term),
               name_of(type));
  }
  return {float_imm(type, term.real)};
}

// Reads.

Operand Translator::read(const Term& term, DType type) {
  if (overwritten_.defined() && term.word == defining_) return {cast(type, overwritten_)};
  const Buffer& buffer = bindings_.tensors.at(term.word);
  const bool is_own = buffer == domain_.unfinished();
  if (is_own && domain_.is_empty()) return {number(type, 0)};
  std::vector<Expr> indices;
  indices.reserve(term.operands.size());
  for (const Term& index : term.operands)
    indices.push_back(subscript(index, buffer, indices.size()));
  if (is_own) note_own_read(term, indices);
  // With one step, a scan has no earlier one to read, and only the check is left.
  for (const Expr& index : indices) {
    const auto* check = index.as<CheckedIndex>();
    if (is_own && check != nullptr && as_int(check->value).value_or(0) < 0)
      return {cast(type, cast(DType::i64, index))};
  }
  return {cast(type, load(buffer, std::move(indices)))};
}

Expr Translator::subscript(const Term& term, const Buffer& buffer, size_t dimension) {
  // Each side is in bounds for reasons of its own, as in padding by reflection.
  if (term.kind == Kind::choice) {
    const auto side = [&](const Term& own) { return Operand{subscript(own, buffer, dimension)}; };
    return choice(term, side).expr;
  }
  const Expr& extent = buffer->shape[dimension];
  const auto subject = [&] {
    return fmt::format("the index '{}' is out of range for dimension {} of '{}'", quote(term),
                       dimension, stages_.written_for(buffer)->name);
  };
  Expr index = value(term).expr;
  if (index.dtype() == DType::index) {
    // A plain index stays even if it can only be 0, so that a stage looks alike at every size.
    if (index.as<Variable>() == nullptr) index = simplify(std::move(index), domain_.facts());
    if (domain_.confines(index, 0, extent - 1)) return index;
    if (const std::optional<Escape> escape = domain_.find_escape(index, extent)) {
      text_.fail(term.at, "{}{}: it {}, but the extent is {}", subject(), described(escape->point),
                 described(*escape), to_string(extent));
    }
  }
  return checked_index(
      std::move(index), extent,
      text_.report(term.at, fmt::format("{}, whose extent is {}", subject(), to_string(extent))));
}

// Operators and functions.

Operand Translator::operand_of(const Term& parent, size_t position, DType type) {
  const Term& operand = parent.operands[position];
  return parent.type.adapts_as_integer() ? value(operand) : Operand{value_as(type, operand)};
}

Operand Translator::unary_operation(UnaryOp op, const Term& term, DType type) {
  Operand a = operand_of(term, 0, type);
  if (term.type.adapts_as_integer()) return integer_unary(op, a, overflow_);
  if (op == UnaryOp::abs && is_unsigned(type)) return a;
  if (const auto* constant = a.expr.as<FloatImm>(); constant != nullptr && op == UnaryOp::neg) {
    return {float_imm(type, -constant->value)};
  }
  if (type == DType::boolean && as_int(a.expr)) return {bool_imm(is_const(a.expr, 0))};
  return {unary(op, std::move(a.expr))};
}

Operand Translator::binary_operation(BinaryOp op, const Operand& a, const Operand& b,
                                     const Term& term) const {
  if (term.type.adapts_as_integer()) return integer_binary(op, a, b, overflow_);
  if (term.type.dtype == DType::boolean && op == BinaryOp::min) op = BinaryOp::bit_and;
  if (term.type.dtype == DType::boolean && op == BinaryOp::max) op = BinaryOp::bit_or;
  return {binary(op, a.expr, b.expr)};
}

Operand Translator::call(const Term& term, DType type) {
  const std::string& word = term.word;
  if (const std::optional<DType> target = parse_dtype(word)) {
    return {converted(type, explicit_cast(term.operands[0], *target))};
  }
  if (const std::optional<UnaryOp> op = float_function(word))
    return unary_operation(*op, term, type);
  if (word == "abs") return unary_operation(UnaryOp::abs, term, type);

  Operand result = operand_of(term, 0, type);
  if (word == "relu") {
    const Operand zero =
        term.type.adapts_as_integer() ? integer_constant(0) : Operand{number(type, 0)};
    return binary_operation(BinaryOp::max, result, zero, term);
  }
  for (size_t i = 1; i < term.operands.size(); ++i) {
    const bool raises = word == "max" || (word == "clamp" && i == 1);
    result = binary_operation(raises ? BinaryOp::max : BinaryOp::min, result,
                              operand_of(term, i, type), term);
  }
  return result;
}

Expr Translator::explicit_cast(const Term& term, DType target) {
  // A literal is converted as it is written, not by way of `f32`.
  const bool is_literal =
      term.kind == Kind::real || (term.kind == Kind::prefix && term.operands[0].kind == Kind::real);
  const DType floats = is_float(target) ? floats_for(target) : bindings_.default_float;
  const Operand operand = value(term, is_literal ? DType::f64 : floats);
  return is_float(target) ? adapted(target, operand, term) : converted(target, operand.expr);
}

// Conditions. What a condition rules out at these sizes is not translated, so it cannot be refused.

DType Translator::floats_compared(const Term& chain) const {
  const auto has = [&](DType type) {
    return any_of(chain.operands, [&](const Term& operand) {
      return !operand.type.adapts && operand.type.dtype == type;
    });
  };
  if (has(DType::f64)) return DType::f64;
  return has(DType::f32) ? DType::f32 : bindings_.default_float;
}

Expr Translator::logical(const Term& term) {
  const bool runs_if = term.word == "and";
  Expr a = value(term.operands[0]).expr;
  if (as_int(a)) return is_const(a, runs_if ? 1 : 0) ? value(term.operands[1]).expr : a;
  Expr b;
  {
    const Domain::Scope scope(domain_);
    domain_.assume(a, runs_if);
    b = value(term.operands[1]).expr;
  }
  return stages_.short_circuit(std::move(a), runs_if, std::move(b), domain_);
}

Expr Translator::comparisons(const Term& chain, size_t first, const Operand& left, DType floats) {
  const Term& a = chain.operands[first];
  const Term& b = chain.operands[first + 1];
  const std::string& relation = chain.relations[first].text;
  const Operand right = value(b, floats);
  Expr holds;
  if (left.expr.dtype() == DType::index && right.expr.dtype() == DType::index) {
    holds = simplify(related(relation, left.expr, right.expr), domain_.facts());
  } else {
    const Typing common = common_type(a.type, b.type);
    const DType type = common.adapts_as_float() ? floats : common.dtype;
    Expr x = adapted(type, left, a);
    holds = related(relation, std::move(x), adapted(type, right, b));
  }
  if (first + 1 == chain.relations.size() || is_const(holds, 0)) return holds;
  if (is_const(holds, 1)) return comparisons(chain, first + 1, right, floats);
  Expr rest;
  {
    const Domain::Scope scope(domain_);
    domain_.assume(holds);
    rest = comparisons(chain, first + 1, right, floats);
  }
  return stages_.short_circuit(std::move(holds), true, std::move(rest), domain_);
}

Operand Translator::choice(const Term& term, FunctionRef<Operand(const Term&)> side) {
  Expr condition = value(term.operands[1]).expr;
  if (as_int(condition)) return side(term.operands[is_const(condition, 1) ? 0 : 2]);
  const auto side_where = [&](bool holds) {
    const Domain::Scope scope(domain_);
    domain_.assume(condition, holds);
    return side(term.operands[holds ? 0 : 2]);
  };
  const Operand if_true = side_where(true);
  const Operand if_false = side_where(false);
  return {select(std::move(condition), if_true.expr, if_false.expr),
          hull(if_true.range, if_false.range)};
}

// Reductions.

Reduction Translator::reduction(const Term& term, DType type, Interval& range) {
  Reduction result{.reducer = reducer_of(term.word).value_or(Reducer::none),
                   .finds_position = finds_position(term.word),
                   .at = term.at};
  const Domain::Scope scope(domain_);
  const bool is_asked_for = !domain_.is_empty();
  Interval count = Interval::point(1);
  for (const Range& own : term.ranges) {
    if (is_sort(result.reducer) &&
        ((own.start && is_ragged(*own.start)) || (own.end && is_ragged(*own.end)))) {
      text_.fail(own.index.at,
                 "the range of '{}' must be made of sizes; give the terms to leave out a key that "
                 "sorts last",
                 term.word);
    }
    const Span& span = result.spans.emplace_back(enter_range(own, {term.operands.data()}));
    count = count * domain_.facts().bounds(span.axis.extent);
    if (span.condition.defined()) count.lo = 0;
  }
  count.lo = std::max<int64_t>(count.lo, 0);
  if (result.finds_position && is_const(result.spans[0].axis.extent, 0) && is_asked_for) {
    text_.fail(term.at, "'{}' has no answer: the range of '{}' is empty", term.word,
               term.ranges[0].index.text);
  }
  const Term& operand = term.operands[0];
  if (term.type.adapts_as_integer()) {
    const Operand whole = value(operand);
    result.term = converted(DType::i64, whole.expr);
    range = reduced_range(result.reducer, whole.range, count);
  } else {
    const DType key = operand.type.adapts_as_float() ? bindings_.default_float : operand.type.dtype;
    result.term = value_as(result.finds_position || is_sort(result.reducer) ? key : type, operand);
  }
  return result;
}

Operand Translator::embedded_reduction(const Term& term, DType type) {
  Interval range;
  const Reduction built = reduction(term, type, range);
  if (is_sort(built.reducer)) return {sorted_position(term, built)};
  Expr result = hoisted(term, built);
  if (!built.finds_position) return {std::move(result), range};
  const Span& span = built.spans[0];
  if (span.condition.defined() || !domain_.facts().proves(lt(0, span.axis.extent))) {
    const std::string message = fmt::format("'{}' has no answer: the range of '{}' is empty",
                                            term.word, term.ranges[0].index.text);
    result =
        cast(DType::i64, checked_index(result, span.axis.extent, text_.report(term.at, message)));
  }
  return {index_at(span, std::move(result))};
}

Expr Translator::hoisted(const Term& term, const Reduction& reduction) {
  Expr read = stages_.hoist(fmt::format("{}.{}", defining_, term.ordinal - first_hoisted_),
                            reduction, domain_);
  for (const Axis& axis : domain_.axes()) {
    if (!contains(unbounded_, axis.var) || !uses(read, axis.var)) continue;
    text_.fail(
        term.at,
        "this reduction would be computed for each '{0}', and nothing limits how many there are; "
        "subscript a tensor by '{0}' itself, outside any condition",
        axis.var->name);
  }
  return read;
}

/// Only the places that the subscript can reach are found.
Expr Translator::sorted_position(const Term& term, Reduction sort) {
  const Span span = sort.spans[0];
  Expr count = span.axis.extent;
  if (!has_reduction(term.operands[1])) {
    const Expr place = value(term.operands[1]).expr;
    const auto last = place.dtype() == DType::index ? domain_.extreme(place, true) : std::nullopt;
    if (last) count = simplify(min(clamped(*last + 1), count), domain_.size_facts());
  }
  if (sort.term.dtype() == DType::boolean) sort.term = cast(DType::u8, sort.term);
  sort.places = {{new_var("place"), count}};
  const Expr read = hoisted(term, sort);
  const Buffer& order = read.as<Load>()->buffer;
  const Expr place = subscript(term.operands[1], order, order->shape.size() - 1);
  return index_at(span, substitute(read, {{sort.places[0].var, place}}));
}

}  // namespace tw::lang
