#pragma once

#include <vector>

#include "ir/func.h"

namespace tw {

/// An expression of the form `x[a, b] if lo <= a < hi and ... else constant`, in which
/// each condition compares one subscript with the sizes alone.
struct PaddedRead {
  /// The condition `sign * subscript + rest >= 0`.
  struct Bound {
    size_t dimension;
    int64_t sign;
    Expr rest;
  };

  Expr whole;
  const Load* read;
  Expr padding;
  std::vector<Bound> bounds;
};

std::vector<PaddedRead> padded_reads(const Func& func, const Block& block);

/// A read whose subscripts are each a function of one affine form, and some of them folded.
struct FoldedRead {
  const Load* read;
  std::vector<Expr> lines;       ///< Those forms.
  std::vector<Var> places;       ///< One for the value of each.
  std::vector<Expr> subscripts;  ///< In terms of `places`.
};

///   x[(i - k) % N]    =>    x[p % N], where p = i - k
std::vector<FoldedRead> folded_reads(const Func& func, const Block& block);

}  // namespace tw
