// How tightly operators bind, in kernel text and in the printed IR. It is as in Python.
#pragma once

#include <cstdint>

#include "ir/expr.h"

namespace tw {

enum class Precedence : uint8_t {
  choice,
  logical_or,
  logical_and,
  logical_not,
  comparison,
  bit_or,
  bit_xor,
  bit_and,
  shift,
  sum,
  product,
  sign,
  power,
  atom,
};

constexpr Precedence tighter_than(Precedence level) {
  return static_cast<Precedence>(static_cast<int>(level) + 1);
}

constexpr Precedence precedence_of(BinaryOp op) {
  switch (op) {
    case BinaryOp::add:
    case BinaryOp::sub: return Precedence::sum;
    case BinaryOp::pow: return Precedence::power;
    case BinaryOp::bit_and: return Precedence::bit_and;
    case BinaryOp::bit_or: return Precedence::bit_or;
    case BinaryOp::bit_xor: return Precedence::bit_xor;
    case BinaryOp::shl:
    case BinaryOp::shr: return Precedence::shift;
    default: return is_comparison(op) ? Precedence::comparison : Precedence::product;
  }
}

}  // namespace tw
