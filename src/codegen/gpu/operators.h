// Arithmetic on scalars, as the kernel language defines it and C does not: integers wrap, division
// rounds down, NaN wins, casts saturate.
#pragma once

#include "codegen/gpu/dialect.h"
#include "ir/expr.h"

namespace tw::gpu {

CExpr integer_constant(DType type, int64_t value);
CExpr float_constant(Dialect& dialect, DType type, double value);

CExpr emit_unary(Dialect& dialect, UnaryOp op, const CExpr& a);
/// Of operands of one type. A power of integers is `emit_power`'s.
CExpr emit_binary(Dialect& dialect, BinaryOp op, const CExpr& a, const CExpr& b);
/// By squaring.
CExpr emit_power(Dialect& dialect, const CExpr& base, uint64_t exponent);
CExpr emit_cast(Dialect& dialect, DType type, const CExpr& a);

/// `(a op b)`, with C's own meaning.
CExpr infix(const CExpr& a, std::string_view op, const CExpr& b);
/// C's own conversion.
CExpr converted(DType type, const CExpr& a);

}  // namespace tw::gpu
