// What one read sends back to its tensor's gradient, as a gather or as a scatter.
#pragma once

#include <optional>
#include <vector>

#include "program/gradient/path.h"

namespace tw::program {

/// `gradient[subscripts] += value`, at each point of the path.
struct Share {
  Path path;
  Dims subscripts;
  Expr value;
  /// It goes from a scan to itself, and so must become a gather whatever that costs.
  bool is_in_scan = false;
};

/// A share as each element collects it: the sum of `value` over `tests` and then `terms`.
struct Gather {
  Path tests;  ///< On the element alone.
  Path terms;
  Expr value;

  Expr total() const;
};

/// Solves the subscripts for the elements at `axes`. Nothing if each would have to look through
/// terms that are not its own.
///
///   dx[i + r] += dy[i] * w[r] for i < N, r < R
///   =>  dx[o] = sum(dy[o - r] * w[r] if 0 <= o - r < N else 0 for r < R)
std::optional<Gather> as_gather(const Program& program, const IndexRanges& axes, Share share);

/// The shares as scatters into `tensor`. Those over the same points make one.
std::vector<Update> as_scatters(const Program& program, const Buffer& tensor,
                                const std::vector<Share>& shares);

}  // namespace tw::program
