// The rules by which the type of a term follows from those of its operands.
#pragma once

#include <optional>
#include <string_view>

#include "front/lang/syntax.h"

namespace tw::lang {

/// The type of a literal, or of an operation whose operands have theirs.
Typing derive_type(const Term& term, const SourceText& text);

/// The type in which two operands meet, given that they can.
Typing common_type(Typing a, Typing b);

/// The element type of an intermediate that `value` defines.
DType stored_type(const Term& value);

/// The type that a checked cast or `bitcast` names.
std::optional<DType> named_type(const Term& term);
/// The type whose bits `bitcast(operand, target)` takes. It has the width of `target` if it can.
DType bitcast_source(const Term& operand, DType target);

void check_storable(const Term& value, DType dtype, std::string_view output,
                    const SourceText& text);
/// `what` is "a subscript" or "a bound".
void check_integer(const Term& term, std::string_view what, const SourceText& text);

/// Whether it takes its first operand at that operand's own width, even in a subscript.
bool keeps_width(const Term& term);

/// Whether the term is "-9223372036854775808", whose digits alone would be a `u64`.
bool is_lowest_integer(const Term& term);

}  // namespace tw::lang
