// The index arithmetic of one formula.
#pragma once

#include <optional>

#include "arith/linear.h"
#include "program/program.h"

namespace tw::program {

/// Knows the ranges of the sizes and of a formula's indices, those of its reductions included.
class IndexFacts {
 public:
  explicit IndexFacts(const Program& program, const Define& define = {});

  /// An integer as a simplified `index`, or a condition. Nothing if it depends on data, or if the
  /// simplifier could not be trusted with it.
  std::optional<Expr> value_of(const Expr& e);
  Expr simplified(Expr e);
  Interval bounds(const Expr& index) const { return facts_.bounds(index); }
  /// Nothing unless `e` is a constant plus multiples of indices and sizes.
  std::optional<Linear> affine(const Expr& e);
  /// Of an index that starts at 0; nothing for a size, or an index with ragged bounds.
  std::optional<Expr> extent_of(const Expr& index) const;

 private:
  std::optional<Expr> as_index(const Expr& e) const;
  void declare(const IndexRange& range);

  IndexRanges known_;
  Facts facts_;
};

/// How many values the index takes, if it starts at 0 and that depends only on the sizes.
std::optional<Expr> fixed_extent(const Program& program, const IndexRange& range);

/// Simplifies subscripts, puts 0 for each index that takes no other value, and takes the branches
/// that the indices' ranges decide.
void tidy(const Program& program, Define& define);

}  // namespace tw::program
