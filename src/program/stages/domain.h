// Where an expression is evaluated: the indices in scope, and the conditions on the way to it.
#pragma once

#include <optional>
#include <vector>

#include "arith/facts.h"
#include "ir/rewrite.h"

namespace tw::program {

/// Evidence that a subscript leaves its dimension.
struct Escape {
  Substitution point;  ///< Values of the subscript's indices at which it does.
  Expr lowest;         ///< The least value that it was seen to take.
  Expr highest;
};

class Domain {
 public:
  /// `sizes` are the facts that hold everywhere in the function.
  explicit Domain(const Facts& sizes) : sizes_(sizes), facts_(sizes) {}

  /// Leaves, when it ends, the indices and conditions that were entered after it began.
  class Scope {
   public:
    explicit Scope(Domain& domain)
        : domain_(domain),
          facts_(domain.facts_),
          axes_(domain.axes_.size()),
          conditions_(domain.conditions_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      domain_.axes_.resize(axes_);
      domain_.conditions_.resize(conditions_);
    }

   private:
    Domain& domain_;
    Facts::Scope facts_;
    size_t axes_;
    size_t conditions_;
  };

  /// The same with no index or condition in scope.
  Domain outermost() const;

  /// Names the tensors of the scan that is being defined, if any. They are safe to read only where
  /// the kernel does.
  void set_unfinished(std::vector<Buffer> scanned) { unfinished_ = std::move(scanned); }
  const std::vector<Buffer>& unfinished() const { return unfinished_; }

  void enter(const Axis& axis);
  void assume(const Expr& condition, bool holds = true);

  Facts& facts() { return facts_; }
  /// What is known with no index or condition in scope.
  Facts& size_facts() { return sizes_; }
  const std::vector<Axis>& axes() const { return axes_; }
  /// In order: each may be evaluated only where those before it hold.
  const std::vector<Expr>& conditions() const { return conditions_; }

  /// Whether an index has the extent 0, so that nothing is evaluated.
  bool is_empty() const;
  /// Whether `lo <= value <= hi` everywhere in the domain, for an `index` value.
  bool confines(const Expr& value, const Expr& lo, const Expr& hi) const;
  /// Whether `e` can be evaluated anywhere in the domain with no stray read and no failed check.
  bool is_safe(const Expr& e);
  /// The highest or lowest that an `index` value with no data in it can be, or something beyond
  /// that, as an expression of the sizes.
  std::optional<Expr> extreme(const Expr& value, bool highest);
  /// Looks for a point of the domain at which an `index` value is outside [0, extent), whatever
  /// the open sizes and the data are.
  std::optional<Escape> find_escape(const Expr& value, const Expr& extent);

 private:
  std::vector<Expr> samples_of(const Axis& axis, bool densely) const;

  Facts sizes_;
  Facts facts_;
  std::vector<Axis> axes_;
  std::vector<Expr> conditions_;
  std::vector<Buffer> unfinished_;
};

}  // namespace tw::program
