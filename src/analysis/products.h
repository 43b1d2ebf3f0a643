// Sums of products, and the types that their factors can be held in.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "analysis/outline.h"

namespace tw {

/// A factor as an element of a tensor. Where it is an elementwise function of one tensor, as
/// `i32(x[i + r]) - zero` is, that tensor gives the shape; else the axes that it uses do.
struct Factor {
  Expr whole;     ///< As it stands in the term.
  Buffer source;  ///< The first tensor that it reads along the reduction.
  std::vector<Expr> shape;
  std::vector<Expr> indices;  ///< Of the element that a term takes.
  std::vector<Var> at;        ///< An index of each dimension.
  Expr element;               ///< The factor at those indices.
};

/// The two factors of a stage's term if it is such a sum, and no read in it needs a condition or a
/// check; else none.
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

/// Whether the definitions of the tensors that an integer reads show that it has no greater
/// magnitude.
bool is_within_limit(const Outline& outline, const Expr& e, int64_t limit);

}  // namespace tw
