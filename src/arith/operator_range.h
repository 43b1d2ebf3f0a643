#pragma once

#include <algorithm>

#include "arith/interval.h"
#include "ir/expr.h"

namespace tw {

/// The values of an arithmetic operator on integers that do not wrap. Unbounded for any other.
inline Interval arithmetic_range(BinaryOp op, Interval a, Interval b) {
  switch (op) {
    case BinaryOp::add: return a + b;
    case BinaryOp::sub: return a - b;
    case BinaryOp::mul: return a * b;
    case BinaryOp::floor_div: return floor_div(a, b);
    case BinaryOp::floor_mod: return floor_mod(a, b);
    case BinaryOp::min: return {std::min(a.lo, b.lo), std::min(a.hi, b.hi)};
    case BinaryOp::max: return {std::max(a.lo, b.lo), std::max(a.hi, b.hi)};
    default: return {};
  }
}

}  // namespace tw
