// Arithmetic on values that are numbers, or are known in terms of a program's sizes.
#pragma once

#include "interp/scalar.h"
#include "program/sizes/extents.h"

namespace tw::program {

struct Element {
  DType dtype = DType::i64;
  interp::Scalar number = {};  ///< The value, unless there is a `symbol`.
  /// An `index` expression of the sizes. That of a `bool` is 0 or 1.
  Expr symbol;
  /// A float is `symbol / denominator`: exactly, or else with an error too small to carry it past a
  /// whole number. Exporters scale extents so, and then round them.
  int64_t denominator = 1;
  bool is_exact = true;
  /// Set to `floor` or `ceil` if only that rounding is sure to give the float's own result.
  std::optional<UnaryOp> only_rounding;

  bool is_number() const { return !symbol.defined(); }
  /// Of an integer or a `bool`.
  Expr as_index() const { return is_number() ? Expr(number.whole) : symbol; }
};

/// The fraction that a float from 2^-16 to 2^16 was rounded from: 7 / 10 for 0.7, and 1 / 3 for
/// 0.33333334.
std::pair<int64_t, int64_t> simple_fraction(float stated);

/// Each result is the one that a kernel would compute, at every value of the sizes. If it has no
/// such form, an `Error` says which size to fix.
class ElementArithmetic {
 public:
  explicit ElementArithmetic(const Extents& extents) : extents_(extents) {}

  Element integer(DType type, const Expr& value) const;
  Element convert(DType type, const Element& a) const;
  Element apply(UnaryOp op, const Element& a) const;
  /// The operands have one type.
  Element apply(BinaryOp op, const Element& a, const Element& b) const;
  /// `a if condition else b`, where the condition has a symbol and the others have one type.
  Element choose(const Element& condition, const Element& a, const Element& b) const;

 private:
  Element truth(const Expr& comparison) const;
  Element fraction(DType type, const Expr& numerator, int64_t denominator) const;
  Element as_fraction(const Element& a, const Element& other) const;
  /// `whole * factor` by the factor's simple fraction, if that rounds to the same whole numbers.
  std::optional<Element> decimal_multiple(const Element& whole, const Element& factor) const;
  Element integer_binary(BinaryOp op, const Element& a, const Element& b) const;
  Element float_binary(BinaryOp op, const Element& a, const Element& b) const;
  [[noreturn]] void refuse(std::string_view operation, const Element& a, const Element& b) const;

  const Extents& extents_;
};

}  // namespace tw::program
