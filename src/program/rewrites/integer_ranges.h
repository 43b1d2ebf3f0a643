// The values that the integers of a program can take, whatever its inputs are.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "program/rewrites/scope.h"

namespace tw::program {

/// Whether it is made of indices, sizes and literals alone.
bool is_of_indices(const Expr& e);

class IntegerRanges {
 public:
  explicit IntegerRanges(const Program& program);

  /// The indices of an op, outside its reductions.
  Scope scope_of(const Op& op) const;

  /// Unbounded for a float, and for 64 bits of which nothing is known.
  Interval of(const Buffer& tensor) const;
  /// The scope has the indices around `e` and no others, since it takes each range to have values.
  Interval of(const Scope& scope, const Expr& e) const;

 private:
  /// How a formula of a scan follows from the elements that it reads of that scan: it is one of
  /// `own`, or one of those elements plus one of `step`.
  struct Drift {
    Interval own;
    Interval step;
  };

  Interval unwrapped(const Scope& scope, const Expr& e) const;
  Interval count_of(const Scope& scope, const IndexRange& range) const;
  std::optional<Drift> drift_of(const Scope& scope, std::span<const Op> scan, const Expr& e) const;
  /// Of all the tensors of a scan, if each step moves them only a little.
  std::optional<Interval> reach_of(std::span<const Op> scan) const;

  Scope sizes_;
  std::map<Buffer, Interval> tensors_;
};

}  // namespace tw::program
