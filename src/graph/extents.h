// Questions about extents, answered for every value that a graph's sizes can take.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "graph/graph.h"
#include "ir/rewrite.h"

namespace tw::graph {

class Extents {
 public:
  /// The graph has all its sizes already.
  explicit Extents(const Graph& graph);

  Expr simplified(Expr e) const;
  Interval bounds(const Expr& e) const { return facts_.bounds(e); }

  /// Nothing if the ranges leave a comparison open.
  std::optional<bool> truth_of(const Expr& condition) const;
  bool proves(const Expr& condition) const { return truth_of(condition) == true; }
  bool same(const Expr& a, const Expr& b) const;
  bool same(const Dims& a, const Dims& b) const;
  /// `a / b`, if `b` divides `a` as a polynomial in the sizes.
  std::optional<Expr> quotient(const Expr& a, const Expr& b) const;

  // These throw an `Error` that says which sizes to fix, if the ranges leave the answer open.
  bool decide(const Expr& condition) const;
  int64_t fixed(const Expr& e, std::string_view what) const;
  /// `problem`, and then the advice to fix the sizes that `cause` depends on.
  [[noreturn]] void fail_over_range(std::string_view problem, const Expr& cause) const;

  /// In the user's names for the sizes.
  std::string describe(const Expr& e) const;
  std::string describe(const Dims& shape) const;

 private:
  const Graph& graph_;
  mutable Facts facts_;  // The simplifier borrows it, and leaves it as it was.
  Substitution names_;
};

}  // namespace tw::graph
