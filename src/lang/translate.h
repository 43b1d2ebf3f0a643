// Checked terms to expressions of the IR, for given sizes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "lang/domain.h"
#include "lang/integer.h"
#include "lang/stages.h"
#include "lang/syntax.h"

namespace tw::lang {

/// What the names of a kernel stand for.
struct Bindings {
  std::map<std::string, Expr> integers;  ///< Sizes and indices.
  std::map<std::string, Buffer> tensors;
};

class Translator {
 public:
  /// Relies on the sizes and the parameters that `signature` has so far.
  Translator(const Text& text, Bindings& bindings, Stages& stages, const Func& signature)
      : text_(text),
        bindings_(bindings),
        stages_(stages),
        domain_(Facts(signature)),
        has_open_sizes_(!signature.sizes.empty()) {}

  /// The extent of a parameter, which a call checks if it has open sizes.
  Expr parameter_extent(const Term& term);
  /// Adds the stages of a definition.
  void define(const Definition& definition);

 private:
  Expr size_expression(const Term& term);
  Expr clamped(Expr count);
  std::vector<Axis> defined_axes(const Definition& definition);
  Axis reduced_axis(const Range& range);

  /// A float that adapts is computed in the type `floats`.
  Operand value(const Term& term, DType floats = DType::f32);
  Expr value_as(DType type, const Term& term);
  Expr adapted(DType type, const Operand& operand, const Term& term);
  Expr fitted(DType type, const Operand& operand, const Term& term);

  Operand real(const Term& term, DType type) const;
  Operand read(const Term& term);
  Expr subscript(const Term& term, const Buffer& buffer, size_t dimension);
  Operand unary_operation(UnaryOp op, const Term& term, DType type);
  Operand binary_operation(BinaryOp op, const Operand& a, const Operand& b, const Term& term) const;
  Operand operand_of(const Term& parent, size_t position, DType type);
  Operand call(const Term& term, DType type);
  Expr explicit_cast(const Term& term, DType target);
  Expr logical(const Term& term);
  Expr comparisons(const Term& chain, size_t first, const Operand& left, DType floats);
  Operand choice(const Term& term, FunctionRef<Operand(const Term&)> side);
  Reduction reduction(const Term& term, DType type, Interval& range);
  Operand embedded_reduction(const Term& term, DType type);

  const Text& text_;
  Bindings& bindings_;
  Stages& stages_;
  Domain domain_;
  bool has_open_sizes_;
  Overflow overflow_ = Overflow::wraps;
  std::string defining_;
  int first_hoisted_ = 0;  // The ordinal of the reduction whose stage is numbered 0.
};

}  // namespace tw::lang
