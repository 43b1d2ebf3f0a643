// The index arithmetic of a node's formula.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "arith/linear.h"
#include "program/terms.h"

namespace tw::program {

/// The sizes, and the indices of a node with their ranges, those of its reductions included.
class Indices {
 public:
  Indices(const Program& graph, const Node& node);

  /// Simplified. Nothing if it depends on data.
  std::optional<Expr> value_of(const Term& term);
  Expr simplified(Expr e);
  /// Nothing unless the term is a constant plus multiples of indices and sizes.
  std::optional<Linear> affine(const Term& term);
  /// Of an index that starts at 0; nothing for a size, or an index with ragged bounds.
  std::optional<Expr> extent_of(const Expr& index) const;

 private:
  void declare(const std::string& name, const Expr& extent);

  std::map<std::string, Expr> names_;
  std::map<std::string, Expr> extents_;
  Facts facts_;
};

/// Simplifies subscripts, puts 0 for each index that takes no other value, and takes the branches
/// that the indices' ranges decide.
void tidy(const Program& graph, Node& node);

bool same_shape(const Dims& a, const Dims& b);

}  // namespace tw::program
