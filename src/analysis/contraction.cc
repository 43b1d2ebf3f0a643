#include "analysis/contraction.h"

#include <vector>

#include "analysis/find.h"
#include "ir/rewrite.h"

namespace tw {

Reuse reuse_among(size_t operands, size_t rank, size_t axes,
                  FunctionRef<bool(size_t, size_t)> moves) {
  const auto is_reduced = [&](size_t operand) {
    for (size_t axis = rank; axis < axes; ++axis) {
      if (moves(operand, axis)) return true;
    }
    return false;
  };
  const auto has_own_axis = [&](size_t operand, size_t other) {
    for (size_t axis = 0; axis < rank; ++axis) {
      if (moves(operand, axis) && !moves(other, axis)) return true;
    }
    return false;
  };
  Reuse reuse = Reuse::none;
  for (size_t a = 0; a < operands; ++a) {
    for (size_t b = 0; b < operands; ++b) {
      if (a == b || !is_reduced(a) || !is_reduced(b) || !has_own_axis(a, b)) continue;
      if (has_own_axis(b, a)) return Reuse::mutual;
      reuse = Reuse::single;
    }
  }
  return reuse;
}

Reuse reuse_in(const Expr& term, std::span<const Var> spatial, std::span<const Var> reduced) {
  std::vector<const Load*> loads;
  visit<Load>(term, [&](const Load& read) { loads.push_back(&read); });
  const size_t rank = spatial.size();
  return reuse_among(loads.size(), rank, rank + reduced.size(), [&](size_t read, size_t axis) {
    return any_uses(loads[read]->indices, axis < rank ? spatial[axis] : reduced[axis - rank]);
  });
}

}  // namespace tw
