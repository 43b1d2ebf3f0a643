// Arithmetic on scalars, as the kernel language defines it and C does not: integers wrap, division
// rounds down, NaN wins, casts saturate.
#pragma once

#include "codegen/gpu/dialect.h"
#include "ir/expr.h"

namespace tw::gpu {

Value integer_constant(DType type, int64_t value);
Value float_constant(Dialect& dialect, DType type, double value);

Value emit_unary(Dialect& dialect, UnaryOp op, const Value& a);
/// Of operands of one type. A power of integers is `emit_power`'s.
Value emit_binary(Dialect& dialect, BinaryOp op, const Value& a, const Value& b);
/// By squaring.
Value emit_power(Dialect& dialect, const Value& base, uint64_t exponent);
Value emit_cast(Dialect& dialect, DType type, const Value& a);

/// `(a op b)`, with C's own meaning.
Value infix(const Value& a, std::string_view op, const Value& b);
/// C's own conversion.
Value converted(DType type, const Value& a);

}  // namespace tw::gpu
