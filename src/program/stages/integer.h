// Arithmetic on literals, sizes and indices.
//
// It means what `i64` arithmetic does. But the simplifier may rewrite only what cannot overflow,
// so a value has the type `index` for as long as that is known, and `i64` from then on.
#pragma once

#include <cstdint>

#include "arith/interval.h"
#include "ir/expr.h"

namespace tw::program {

/// An expression with what is known of it. For any but an integer that adapts, that is nothing.
struct Operand {
  Expr expr;
  Interval range;
  int64_t terms = 1;  ///< At most how many its linear form has.
};

enum class Overflow : uint8_t {
  wraps,
  /// As in an extent, which a call checks. The result is an `index` unless it is a constant that
  /// overflows, or is too complex.
  refused,
};

Operand integer_constant(int64_t value);
Operand integer_unary(UnaryOp op, const Operand& a, Overflow overflow);
/// `op` is no comparison. For a power, `b` is a constant of 0 or more.
Operand integer_binary(BinaryOp op, const Operand& a, const Operand& b, Overflow overflow);
/// The range of a reduction of `count` terms that are each in `range`.
Interval reduced_range(Reducer reducer, Interval range, Interval count);

}  // namespace tw::program
