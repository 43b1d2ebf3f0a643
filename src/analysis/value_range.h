// The values that an integer of data may take. Unlike an index, it wraps.
#pragma once

#include "arith/interval.h"
#include "ir/expr.h"
#include "support/function_ref.h"

namespace tw {

/// Unbounded for a type of 64 bits, or a float.
Interval range_of_type(DType type);

/// The values of the outermost operation of an integer, as if it did not wrap.
Interval operation_range(const Expr& e, FunctionRef<Interval(const Expr&)> of_operand);

/// From the types of its loads, and the operations on them.
Interval value_range(const Expr& e);

inline bool is_within(Interval inner, Interval outer) {
  return inner.is_bounded() && outer.lo <= inner.lo && inner.hi <= outer.hi;
}

/// Whether both are integer types, and `wide` has every value of `narrow`.
inline bool holds_all(DType wide, DType narrow) {
  return is_integer(wide) && is_integer(narrow) && range_of_type(wide).is_bounded() &&
         is_within(range_of_type(narrow), range_of_type(wide));
}

/// The same value, with each widening cast moved in past the sums, masks, right shifts and choices
/// that cannot wrap.
///
///   i32(i16(a) - i16(b))    =>    i32(a) - i32(b)
Expr widen_early(Expr e);

}  // namespace tw
