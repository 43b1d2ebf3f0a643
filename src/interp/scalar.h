// What each operation means on single values.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/expr.h"

namespace tw::interp {

/// A value whose type is known from elsewhere. Integers and booleans are as in `IntImm`.
union Scalar {
  int64_t whole;
  double real;
};

inline Scalar whole(int64_t value) { return {.whole = value}; }
inline Scalar real(double value) { return {.real = value}; }

// In `f64`, with no rounding to a narrower type.
double real_unary(UnaryOp op, double a);
/// `op` is no comparison.
double real_binary(BinaryOp op, double a, double b);

// `type` is that of the operands. A float result is rounded to it.
Scalar apply(UnaryOp op, DType type, Scalar a);
/// Overflow of an `index` is an `InternalError`.
Scalar apply(BinaryOp op, DType type, Scalar a, Scalar b);
Scalar convert(DType to, DType from, Scalar a);

/// The nearest `double`.
double to_double(DType type, Scalar a);

/// The positions of the keys, as a stable sort leaves them.
std::vector<int64_t> sorted_order(const std::vector<Scalar>& keys, DType type, Reducer direction);

Scalar read_element(const void* data, DType type, int64_t position);
void write_element(void* data, DType type, int64_t position, Scalar value);

}  // namespace tw::interp
