// The equations of Einstein sums, for `tw.einsum` and for models alike.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tw::ops {

/// One for each axis: its letter, or for those that "..." stands for, -1 for the last and so on.
using Labels = std::vector<int>;

struct EinsumPlan {
  /// Of each tensor: the operands, and then the result of each contraction.
  std::vector<Labels> labels;
  /// The tensors that each multiplies. It sums over the labels that its result lacks.
  std::vector<std::vector<size_t>> contractions;
};

/// Of three or more tensors, the pair with the fewest terms is multiplied first. An extent may be
/// an upper bound, since it bears only on that order. Throws an `Error` if the equation is
/// malformed or does not suit the ranks.
EinsumPlan plan_einsum(std::string_view equation, const std::vector<std::vector<int64_t>>& shapes);

}  // namespace tw::ops
