// Questions about extents, answered for every value that a program's sizes can take.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "ir/equal.h"
#include "program/sizes/size_space.h"

namespace tw::program {

/// The model may be valid, but has no one form for all the values of its sizes.
class NoSingleForm : public Error {
 public:
  using Error::Error;
};

class Extents {
 public:
  explicit Extents(const SizeSpace& space) : space_(space) {}

  Expr simplified(Expr e) const;
  /// The same comparison, of simplified extents.
  Expr with_simple_sides(const Expr& comparison) const;
  Interval bounds(const Expr& e) const { return space_.facts().bounds(space_.resolved(e)); }
  bool has_found_sizes() const { return space_.has_found(); }

  /// Nothing if the ranges leave a comparison open.
  std::optional<bool> truth_of(const Expr& condition) const;
  bool proves(const Expr& condition) const { return truth_of(condition) == true; }
  bool same(const Expr& a, const Expr& b) const;
  bool same(const Dims& a, const Dims& b) const;
  /// `a / b`, if `b` divides `a` as a polynomial in the sizes.
  std::optional<Expr> quotient(const Expr& a, const Expr& b) const;

  /// 1 where a comparison holds, and 0 elsewhere.
  Expr indicator(const Expr& condition) const;
  /// `a` where `indicator` is 1, and `b` where it is 0.
  Expr choose(const Expr& indicator, const Expr& a, const Expr& b) const;

  // These throw a `NoSingleForm` that says which sizes to fix, if the ranges leave the answer open.
  bool decide(const Expr& condition) const;
  int64_t fixed(const Expr& e, std::string_view what) const;
  /// `problem`, and then the advice to fix the sizes that `cause` depends on.
  [[noreturn]] void fail_over_range(std::string_view problem, const Expr& cause) const;

  /// In the user's names for the sizes.
  std::string describe(const Expr& e) const { return space_.describe(e); }
  std::string describe(const Dims& shape) const;

 private:
  const SizeSpace& space_;
  // Every layer of a model asks the same. These are the answers that took a proof by cases.
  mutable std::map<Expr, std::optional<bool>, ExprOrder> answers_;
  mutable int answered_at_ = 0;  ///< The space's revision.
};

}  // namespace tw::program
