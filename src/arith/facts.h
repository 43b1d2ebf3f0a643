// What is known about the indices in scope, and what follows from it.
#pragma once

#include <cstddef>
#include <vector>

#include "arith/interval.h"
#include "arith/linear.h"
#include "ir/func.h"
#include "support/function_ref.h"

namespace tw {

/// Calls `f(part, is_true)` with each condition, free of `and` and `not`, that is settled where
/// `condition` is `holds`.
void each_consequence(const Expr& condition, bool holds, FunctionRef<void(const Expr&, bool)> f);

/// Every answer is sound but may be cautious: `proves` can say no to a true statement.
class Facts {
 public:
  Facts() = default;
  /// Knows the ranges of the function's sizes, and that no parameter has a negative extent.
  explicit Facts(const Func& func);

  /// Forgets, when it ends, all that was learned after it began.
  class Scope {
   public:
    explicit Scope(Facts& facts)
        : facts_(facts), ranges_(facts.ranges_.size()), relations_(facts.relations_.size()) {}
    /// For a walk into `s`: if that is a loop, learns the range of its variable.
    Scope(Facts& facts, const Stmt& s) : Scope(facts) {
      if (const auto* loop = s.as<For>()) facts.bind(loop->var, loop->extent);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      facts_.ranges_.resize(ranges_);
      facts_.relations_.resize(relations_);
    }

   private:
    Facts& facts_;
    size_t ranges_;
    size_t relations_;
  };

  void bind(const Var& var, Interval range);
  /// Learns that `var` is in [0, extent).
  void bind(const Var& var, const Expr& extent);
  /// Learns what it can from a scalar condition: comparisons of indices, under `and` and `not`.
  void assume(const Expr& condition, bool holds = true);

  /// Constant bounds of an `index` expression, over all its lanes. Relations between variables
  /// are not used; `proves` uses them.
  Interval bounds(const Expr& e) const;
  Interval bounds(const Linear& form) const;

  /// Whether `e` is the same throughout a call: it has no variables but the function's sizes.
  bool depends_only_on_sizes(const Expr& e) const;

  /// Whether a condition holds wherever the facts do.
  bool proves(const Expr& condition) const;
  bool proves_nonnegative(const Linear& form) const;
  /// Whether `index` is in [0, extent).
  bool proves_in_range(const Expr& index, const Expr& extent) const;

 private:
  struct Range {
    Expr atom;
    Interval interval;
  };

  void assume_nonnegative(const Linear& form);
  Interval bounds_by_kind(const Expr& e) const;
  /// `goal`, and the facts that bear on its atoms, as forms that are at least 0.
  std::vector<Linear> constraints_around(const Linear& goal) const;
  /// What an atom's own operator says about it. `self` is the atom as a form.
  std::vector<Linear> definition_of(const Expr& atom, const Linear& self) const;

  std::vector<Var> sizes_;
  std::vector<Range> ranges_;  // A later one for the same atom is tighter.
  std::vector<Linear>
      relations_;  // Each is at least 0, and is about more than one variable's range.
};

}  // namespace tw
