// Which checks every schedule makes.
#pragma once

#include <set>
#include <vector>

#include "arith/facts.h"
#include "program/stages/stages.h"

namespace tw::program {

/// The axis, if `condition` compares it with a ragged bound or with a scatter's checked subscript.
const Axis* confined_axis(const Expr& condition, const Draft& stage);

class SureChecks {
 public:
  SureChecks(const Func& func, const std::vector<Nest>& nests);

  /// Whether the results are known to use all that the stage evaluates.
  bool is_wholly_used(const Draft& stage) const { return used_.contains(stage.buffer); }
  /// Whether lowering may leave out a part of `e`, as another part decides it.
  bool may_skip_part(const Expr& e, const Draft& stage) const;
  /// Whether it may leave out the choice's condition, as one further in is false.
  bool may_skip_condition(const Select& choice) const;

 private:
  /// Whether it is a choice that indices may have a say in, or will be one once it is inlined.
  bool may_become_choice(const Expr& e) const;
  /// Whether it is made of data and constants alone, whatever is inlined into it.
  bool is_data(const Expr& e) const;
  void note_reads(const Expr& e, const Draft& stage);
  bool takes_all(const Expr& subscript, const Expr& extent, const Draft& stage);
  bool reads_all(const Load& read, const Draft& stage);

  Facts facts_;
  std::set<Buffer> choices_;  // Inlining one of these gives such a choice.
  std::set<Buffer> data_;
  std::set<Buffer> used_;
};

}  // namespace tw::program
