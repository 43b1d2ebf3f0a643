// Linear forms, taken as polynomials in the factors of their atoms.
#pragma once

#include <optional>

#include "arith/linear.h"

namespace tw {

/// `a / b`, if that is a polynomial with whole coefficients.
std::optional<Linear> exact_quotient(Linear a, const Linear& b);

/// A form as `slope * var + rest`.
struct Line {
  Linear slope;
  Linear rest;
};
/// Nothing unless both parts are free of the variable.
std::optional<Line> as_line_in(const Linear& form, const Var& var);

}  // namespace tw
