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

}  // namespace tw
