// Sums of products, and the types that their factors can be held in.
#pragma once

#include <optional>
#include <vector>

#include "analysis/outline.h"

namespace tw {

/// A factor that is an elementwise function of one tensor, as `i32(x[i + r]) - zero` is.
struct Factor {
  Expr whole;           ///< As it stands in the term.
  Ref<Load> read;       ///< The one load in it that moves with the reduction.
  std::vector<Var> at;  ///< An index of each dimension of that tensor.
  Expr element;         ///< The factor at those indices.
};

/// The two factors of a stage's term if it is such a sum; else none.
std::vector<Factor> factors_of(const Func& func, const Block& block);

/// A factor in another type.
struct Conversion {
  Expr element;  ///< Exactly the factor plus `offset`, at the factor's indices.
  Expr offset;   ///< Optional. It is in terms of the stage's spatial axes.
};

/// Nothing if that would lose values. An integer that fits only once its zero point is taken out,
/// or after a shift by a constant, gets an offset.
std::optional<Conversion> convert_factor(const Outline& outline, const Block& block,
                                         const Factor& factor, DType type);

}  // namespace tw
