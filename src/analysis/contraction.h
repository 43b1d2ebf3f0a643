// What makes a reduction a contraction: its operands are used again along its spatial axes.
#pragma once

#include <cstdint>
#include <span>

#include "ir/expr.h"
#include "support/function_ref.h"

namespace tw {

/// Among the operands that move with a reduction axis, the most that any two are used again.
enum class Reuse : uint8_t {
  none,    ///< They move with the same spatial axes, as in a sum or a dot product.
  single,  ///< One stays while the other moves, as in a matrix times a vector.
  mutual,  ///< Each stays along an axis of the other, as in a matrix product or a convolution.
};

/// The first `rank` of the `axes` are spatial. `moves(operand, axis)` takes their positions.
Reuse reuse_among(size_t operands, size_t rank, size_t axes,
                  FunctionRef<bool(size_t, size_t)> moves);

/// The same for the loads in a term, each of which moves with the variables that it uses.
Reuse reuse_in(const Expr& term, std::span<const Var> spatial, std::span<const Var> reduced);

}  // namespace tw
