#include "front/operators/text.h"

#include <fmt/args.h>

#include <cmath>
#include <numeric>
#include <utility>

#include "ir/build.h"
#include "program/print.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::ops {
namespace {

std::string enclosed_if_negative(std::string digits) {
  return digits.starts_with('-') ? fmt::format("({})", digits) : std::move(digits);
}

std::string float_literal(double number) {
  if (std::isnan(number)) return "nan";
  std::string digits = fmt::format("{}", number);
  if (digits.find_first_not_of("-0123456789") == std::string::npos) digits += ".0";
  return enclosed_if_negative(std::move(digits));
}

std::string literal(const Element& element) {
  if (!element.is_number()) {
    TW_CHECK(!is_float(element.dtype));
    return to_text(element.symbol);
  }
  if (is_float(element.dtype)) return float_literal(element.number.real);
  const int64_t whole = element.number.whole;
  if (element.dtype == DType::boolean) return fmt::format("bool({})", whole);
  if (element.dtype == DType::u64) return std::to_string(static_cast<uint64_t>(whole));
  return enclosed_if_negative(std::to_string(whole));
}

}  // namespace

Piece::Piece(std::string text) : text(std::move(text)) {}
Piece::Piece(std::string_view text) : text(text) {}
Piece::Piece(const char* text) : text(text) {}
Piece::Piece(DType type) : text(tw::name_of(type)) {}
Piece::Piece(double number) : text(float_literal(number)) {}
Piece::Piece(Expr index) : index(std::move(index)) {}
Piece::Piece(Dims shape) : shape(std::move(shape)) {}
Piece::Piece(const Buffer& value) : tensor(Aligned{value}) {}
Piece::Piece(Aligned tensor) : tensor(std::move(tensor)) {}
Piece::Piece(const Element& element) : text(literal(element)) {}
// Out of line, since every converter makes many.
Piece::Piece(const Piece&) = default;
Piece& Piece::operator=(const Piece&) = default;
Piece::~Piece() = default;

std::string name_in_formulas(const Buffer& tensor) { return fmt::format("t{}", tensor->id); }

std::string in_formula(const Piece& piece) {
  if (piece.tensor) return name_in_formulas(piece.tensor->value);
  return piece.index.defined() ? to_text(piece.index) : piece.text;
}

std::string fill(std::string_view pattern, std::span<const Piece> pieces,
                 FunctionRef<std::string(const Piece&)> spell) {
  fmt::dynamic_format_arg_store<fmt::format_context> spelled;
  for (const Piece& piece : pieces) spelled.push_back(spell(piece));
  return fmt::vformat(pattern, spelled);
}

Expr index(size_t axis) { return new_var(fmt::format("i{}", axis)); }

Pieces indices(size_t first, size_t end) {
  return mapped(axes_between(first, end), [](size_t axis) { return Piece(index(axis)); });
}

Axes axes_between(size_t first, size_t end) {
  Axes axes(end > first ? end - first : 0);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::string read(const Piece& tensor, const Pieces& subscripts) {
  if (subscripts.empty()) return in_formula(tensor);
  return fmt::format("{}[{}]", in_formula(tensor), joined(mapped(subscripts, in_formula)));
}

std::string read_along(const Buffer& tensor, size_t axis, const Piece& subscript) {
  return read(tensor, with(indices(tensor->shape.size()), axis, subscript));
}

std::string guarded(const std::string& value, const std::vector<std::string>& conditions,
                    const Piece& otherwise) {
  if (conditions.empty()) return value;
  return text("({} if {} else {})", value, joined(conditions, " and "), otherwise);
}

std::string zero(DType type) { return type == DType::boolean ? "bool(0)" : "0"; }

std::string lowest(DType type) {
  if (is_float(type)) return "(-inf)";
  return literal({type, interp::whole(as_int(identity_of(Reducer::max, type)).value_or(0))});
}

Expr Ranges::add(const Expr& extent) {
  const std::string name = fmt::format("k{}", ranges_.size());
  ranges_.push_back(text("{} < {}", name, extent));
  return new_var(name);
}

Pieces Ranges::add_all(const Dims& shape) {
  return mapped(shape, [&](const Expr& extent) { return Piece(add(extent)); });
}

Expr Ranges::add_unless_single(const Expr& extent) {
  return is_const(extent, 1) ? Expr(0) : add(extent);
}

std::string Ranges::reduce(std::string_view reducer, const std::string& term) const {
  return ranges_.empty() ? term : text("{}({} {})", reducer, term, clause());
}

std::string Ranges::clause() const { return text("for {}", joined(ranges_)); }

}  // namespace tw::ops
