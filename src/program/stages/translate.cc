#include "program/stages/translate.h"

#include <algorithm>

#include "analysis/conditions.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/print.h"
#include "program/faults.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// The index for an `i64` value of its axis.
Expr index_at(const Span& span, Expr position) {
  if (is_const(span.origin, 0)) return position;
  return binary(BinaryOp::add, std::move(position), converted(DType::i64, span.origin));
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

std::string no_answer(const Reduce& node) {
  return fmt::format("'{}' has no answer: the range of '{}' is empty", word_for(node),
                     node.ranges[0].var->name);
}

}  // namespace

Operand Translator::value(const Expr& e) {
  const bool is_index = e.dtype() == DType::index;
  if (const std::optional<Logical> node = as_logical(e)) return {logical(*node)};
  if (const auto* var = e.as<Variable>()) {
    const Expr& named = (indices_.contains(var->id) ? indices_ : bindings_.sizes).at(var->id);
    if (named.dtype() != DType::index) return {named};
    return {named, domain_.facts().bounds(named), named.as<Binary>() != nullptr ? 2 : 1};
  }
  if (const auto* node = e.as<Binary>()) {
    if (is_comparison(node->op)) return {comparison(*node)};
    const Operand a = value(node->a);
    const Operand b = value(node->b);
    return is_index ? integer_binary(node->op, a, b, overflow_)
                    : Operand{binary(node->op, a.expr, b.expr)};
  }
  if (const auto* node = e.as<Select>()) {
    return choice(*node, [&](const Expr& side, int) -> Operand {
      const Operand own = value(side);
      return {is_index ? converted(DType::i64, own.expr) : own.expr, own.range};
    });
  }
  if (const auto* node = e.as<Unary>()) return unary_operation(*node);
  if (const auto* node = e.as<Cast>()) {
    const Origin refusal = origins_.find(e, Origins::kRefusal);
    if (!refusal.spelling.empty()) text_.fail(refusal.at, "{}", refusal.spelling);
    return {converted(e.dtype(), value(node->value).expr)};
  }
  if (const auto* node = e.as<Fit>())
    return {fitted(e.dtype(), value(node->value), origins_.find(e))};
  if (e.as<Load>() != nullptr) return {read(e)};
  if (e.as<Reduce>() != nullptr) return embedded_reduction(e);
  return is_index ? integer_constant(as_int(e).value()) : Operand{e};
}

Operand Translator::unary_operation(const Unary& node) {
  const DType type = node.a.dtype();
  Operand a = value(node.a);
  if (type == DType::index) return integer_unary(node.op, a, overflow_);
  if (node.op == UnaryOp::abs && is_unsigned(type)) return a;
  if (const auto* constant = a.expr.as<FloatImm>(); constant != nullptr && node.op == UnaryOp::neg)
    return {float_imm(type, -constant->value)};
  if (type == DType::boolean && as_int(a.expr)) return {bool_imm(is_const(a.expr, 0))};
  return {unary(node.op, std::move(a.expr))};
}

Expr Translator::fitted(DType type, const Operand& operand, const Origin& origin) {
  const Interval room = values_of(type);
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

  const std::string remedy =
      fmt::format("write {}({}) to let it wrap", name_of(type), origin.spelling);
  if (as_int(whole)) {
    text_.fail(origin.at, "{} does not fit in {}; {}", range.lo, name_of(type), remedy);
  }
  if (!has_open_sizes_) {
    text_.fail(
        origin.at, "'{}' may not fit in {}{}; {}", origin.spelling, name_of(type),
        range.is_bounded() ? fmt::format(", as it runs from {} to {}", range.lo, range.hi) : "",
        remedy);
  }
  // Whether it fits may depend on sizes that only the call knows, so the call checks it.
  const int64_t count = std::min(room.hi - room.lo, int64_t{1} << 62) + 1;
  const Expr least = int_imm(DType::i64, room.lo);
  const Expr checked =
      checked_index(binary(BinaryOp::sub, converted(DType::i64, std::move(whole)), least), count,
                    text_.report(origin.at, fmt::format("'{}' does not fit in {}; {}",
                                                        origin.spelling, name_of(type), remedy)));
  return cast(type, binary(BinaryOp::add, cast(DType::i64, checked), least));
}

// Reads.

Expr Translator::read(const Expr& e) {
  const Buffer& tensor = e.as<Load>()->buffer;
  if (overwritten_.defined() && tensor == defining_) return overwritten_;
  const Buffer& buffer = bindings_.tensors.at(tensor);
  const std::vector<Buffer>& scanned = domain_.unfinished();
  if (!contains(scanned, buffer)) return load(buffer, subscripts(e, buffer));
  if (domain_.is_empty()) return number(e.type(), 0);
  std::vector<Expr> indices = subscripts(e, buffer);
  // With one step, a scan has no earlier one to read, and only the check is left.
  for (const Expr& index : indices) {
    const auto* check = index.as<CheckedIndex>();
    const auto value = check != nullptr ? as_int(check->value) : std::nullopt;
    if (value && (*value < 0 || domain_.size_facts().proves(le(check->extent, *value))))
      return cast(e.dtype(), cast(DType::i64, index));
  }
  const auto member = [&](const Buffer& own) {
    return static_cast<size_t>(std::ranges::find(scanned, own) - scanned.begin());
  };
  scan_reads_.push_back({member(bindings_.tensors.at(defining_)), member(buffer), indices,
                         domain_.facts(), origins_.find(e)});
  return load(buffer, std::move(indices));
}

std::vector<Expr> Translator::subscripts(const Expr& read, const Buffer& buffer) {
  int dimension = -1;
  return mapped(read.as<Load>()->indices, [&](const Expr& index) {
    ++dimension;
    return subscript(index, origins_.find(read, dimension), buffer, dimension);
  });
}

Expr Translator::subscript(const Expr& e, const Origin& origin, const Buffer& buffer,
                           size_t dimension) {
  if (const auto* node = e.as<Fit>()) return subscript(node->value, origin, buffer, dimension);
  // Each side is in bounds for reasons of its own, as in padding by reflection.
  if (const auto* node = e.as<Select>()) {
    const auto side = [&](const Expr& own, int part) {
      Origin its = origins_.find(e, part, origin);
      if (origin.subscript_of) its.subscript_of = origin.subscript_of;
      return Operand{subscript(own, its, buffer, dimension)};
    };
    return choice(*node, side).expr;
  }
  const Expr& extent = buffer->shape[dimension];
  if (const auto* known = e.as<Cast>(); known != nullptr && e.dtype() == DType::index)
    return checked_index(value(known->value).expr, extent, std::string(kTrustedSubscript));
  const auto subject = [&] {
    const auto [tensor, number] =
        origin.subscript_of.value_or(std::pair(stages_.written_for(buffer)->name, dimension));
    return fmt::format("the index '{}' is out of range for dimension {} of '{}'", origin.spelling,
                       number, tensor);
  };
  Expr index = counted_axis(e);
  if (!index.defined()) index = value(e).expr;
  if (index.dtype() == DType::index) {
    // A plain index stays even if it can only be 0, so that a stage looks alike at every size.
    if (index.as<Variable>() == nullptr) index = simplify(std::move(index), domain_.facts());
    if (domain_.confines(index, 0, extent - 1)) return index;
    if (const std::optional<Escape> escape = domain_.find_escape(index, extent)) {
      text_.fail(origin.at, "{}{}: it {}, but the extent is {}", subject(),
                 described(escape->point), described(*escape), to_string(extent));
    }
  }
  return checked_index(
      std::move(index), extent,
      text_.report(origin.at, fmt::format("{}, whose extent is {}", subject(), to_string(extent))));
}

// Conditions. What a condition rules out at these sizes is not translated, so it cannot be refused.

Expr Translator::logical(const Logical& node) {
  Expr a = value(node.a).expr;
  if (as_int(a)) return is_const(a, node.runs_if ? 1 : 0) ? value(node.b).expr : a;
  Expr b;
  {
    const Domain::Scope scope(domain_);
    domain_.assume(a, node.runs_if);
    b = value(node.b).expr;
  }
  return stages_.short_circuit(std::move(a), node.runs_if, std::move(b), domain_);
}

Expr Translator::comparison(const Binary& node) {
  // Stages are in the order of the text, where `b > a` has `b` first.
  const bool is_turned = stands_later(node.a, node.b);
  const Operand first = value(is_turned ? node.b : node.a);
  const Operand second = value(is_turned ? node.a : node.b);
  const auto& [a, b] = is_turned ? std::tie(second, first) : std::tie(first, second);
  if (node.a.dtype() != DType::index) return binary(node.op, a.expr, b.expr);
  if (a.expr.dtype() == DType::index && b.expr.dtype() == DType::index)
    return simplify(binary(node.op, a.expr, b.expr), domain_.facts());
  return binary(node.op, fitted(DType::i64, a, {}), fitted(DType::i64, b, {}));
}

/// `side` is also told which: 0 for the one under the condition, and 1 for the other.
Operand Translator::choice(const Select& node, FunctionRef<Operand(const Expr&, int)> side) {
  Expr condition = value(node.condition).expr;
  if (as_int(condition))
    return is_const(condition, 1) ? side(node.if_true, 0) : side(node.if_false, 1);
  const auto side_where = [&](bool holds) {
    const Domain::Scope scope(domain_);
    domain_.assume(condition, holds);
    return holds ? side(node.if_true, 0) : side(node.if_false, 1);
  };
  const Operand if_true = side_where(true);
  const Operand if_false = side_where(false);
  return {select(std::move(condition), if_true.expr, if_false.expr),
          hull(if_true.range, if_false.range)};
}

// Reductions.

Reduction Translator::reduction(const Expr& e, Interval& range) {
  const Reduce& node = *e.as<Reduce>();
  Reduction result{
      .reducer = node.reducer, .finds_position = node.finds_position, .at = origins_.find(e).at};
  const Domain::Scope scope(domain_);
  // Where data decides that, only a call can tell.
  const bool is_asked_for = !domain_.is_empty() && !any_of(domain_.conditions(), holds_data);
  Interval count = Interval::point(1);
  for (const IndexRange& own : node.ranges) {
    if (is_sort(node.reducer) && is_ragged(own)) {
      text_.fail(origins_.find(own.var).at,
                 "the range of '{}' must be made of sizes; give the terms to leave out a key that "
                 "sorts last",
                 word_for(node));
    }
    const Span& span = result.spans.emplace_back(enter_range(own, {node.term}));
    count = count * domain_.facts().bounds(span.axis.extent);
    if (span.condition.defined()) count.lo = 0;
  }
  count.lo = std::max<int64_t>(count.lo, 0);
  if (node.finds_position && is_const(result.spans[0].axis.extent, 0) && is_asked_for)
    text_.fail(result.at, "{}", no_answer(node));

  const Operand term = value(node.term);
  const bool is_index = node.term.dtype() == DType::index;
  result.term = is_index ? converted(DType::i64, term.expr) : term.expr;
  if (is_index) range = reduced_range(node.reducer, term.range, count);
  return result;
}

Operand Translator::embedded_reduction(const Expr& e) {
  std::vector<Expr> scope = indices_of(domain_.axes());
  append(scope, domain_.conditions());
  const auto still_holds = [&](const Expr& part) { return contains_equal(scope, part); };
  for (const Hoisted& known : hoisted_) {
    if (known.reduction.same_as(e) && all_of(known.scope, still_holds)) return known.read;
  }
  Operand read = reduction_read(e);
  hoisted_.push_back({e, std::move(scope), read});
  return read;
}

Operand Translator::reduction_read(const Expr& e) {
  const Reduce& node = *e.as<Reduce>();
  Interval range;
  const Reduction built = reduction(e, range);
  if (is_sort(built.reducer)) return {sorted_position(e, built)};
  Expr result = hoisted(node, built);
  if (!built.finds_position) return {std::move(result), range};

  const Span& span = built.spans[0];
  if (span.condition.defined() || !domain_.facts().proves(lt(0, span.axis.extent))) {
    result = cast(DType::i64,
                  checked_index(result, span.axis.extent, text_.report(built.at, no_answer(node))));
  }
  return {index_at(span, std::move(result))};
}

Expr Translator::hoisted(const Reduce& node, const Reduction& reduction) {
  Expr read = stages_.hoist(fmt::format("{}.{}", defining_->name, node.ordinal - first_hoisted_),
                            reduction, domain_);
  for (const Axis& axis : domain_.axes()) {
    if (!contains(unbounded_, axis.var) || !uses(read, axis.var)) continue;
    text_.fail(
        reduction.at,
        "this reduction would be computed for each '{0}', and nothing limits how many there are; "
        "subscript a tensor by '{0}' itself, outside any condition",
        axis.var->name);
  }
  return read;
}

/// Only the places that the subscript can reach are found.
Expr Translator::sorted_position(const Expr& e, Reduction sort) {
  const Reduce& node = *e.as<Reduce>();
  const Span span = sort.spans[0];
  Expr count = span.axis.extent;
  if (!has_node<Reduce>(node.place)) {
    const Expr place = value(node.place).expr;
    const auto last = place.dtype() == DType::index ? domain_.extreme(place, true) : std::nullopt;
    if (last) count = simplify(min(clamped(*last + 1), count), domain_.size_facts());
  }
  if (sort.term.dtype() == DType::boolean) sort.term = cast(DType::u8, sort.term);
  sort.places = {{new_var("place"), count}};
  const Expr read = hoisted(node, sort);
  const Buffer& order = read.as<Load>()->buffer;
  const Expr place = subscript(node.place, origins_.find(e, 0), order, order->shape.size() - 1);
  return index_at(span, substitute(read, {{sort.places[0].var, place}}));
}

}  // namespace tw::program
