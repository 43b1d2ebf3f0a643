// The normal form of index arithmetic.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/expr.h"

namespace tw {

/// A constant plus multiples of distinct atoms, in a fixed order. An atom is any scalar `index`
/// expression that is not a sum: a variable, a quotient, or a product of other atoms.
/// Arithmetic throws an `Error` if a coefficient overflows.
struct Linear {
  struct Term {
    Expr atom;
    int64_t factor;  ///< Never 0.
  };

  std::vector<Term> terms;
  int64_t constant = 0;

  Linear() = default;
  explicit Linear(int64_t constant) : constant(constant) {}
  /// Multiplies out sums and products; what is inside other atoms is left as it is.
  explicit Linear(const Expr& e);

  Expr to_expr() const;
  bool is_constant() const { return terms.empty(); }
  /// 0 if there is no such term.
  int64_t factor_of(const Expr& atom) const;
  /// The greatest common divisor of the terms' factors; 0 if there are none.
  int64_t common_factor() const;

  void add(const Expr& atom, int64_t factor);
  void add(const Linear& other, int64_t factor = 1);
  /// Moves the terms that pass `test` to a form of their own.
  template <class Test>
  Linear extract(const Test& test) {
    Linear taken;
    std::erase_if(terms, [&](const Term& term) {
      if (!test(term)) return false;
      taken.terms.push_back(term);
      return true;
    });
    return taken;
  }

  bool operator==(const Linear& other) const;
};

Linear operator+(Linear a, const Linear& b);
Linear operator-(Linear a, const Linear& b);
Linear operator+(Linear a, int64_t b);
Linear operator*(const Linear& a, int64_t b);

/// The node if it is a quotient or a remainder, else null.
const Binary* as_division(const Expr& e);

/// Where `list` has an expression equal to `e`, which is added if there is none.
size_t find_or_add(std::vector<Expr>& list, const Expr& e);

/// The atoms that an atom is the product of, in order.
std::vector<Expr> atoms_of(const Expr& atom);

/// For a comparison `a < b` or `a <= b` of scalar indices, the form that is at least 0 exactly
/// where it holds.
std::optional<Linear> slack_of(const Expr& condition);
/// A condition as `step * var + rest >= 0`.
struct Bound {
  int64_t step;  ///< Negative for an upper bound, and never 0.
  Linear rest;   ///< Without the variable.
};
/// Nothing unless the condition is a comparison that is linear in `var`.
std::optional<Bound> bound_on(const Expr& condition, const Var& var);
/// Divides `slack >= 0` by the common factor of its terms, which keeps its integer solutions.
Linear reduced(Linear slack);
/// The comparison that says `form >= 0`, in normal form.
Expr nonnegative(Linear form);

}  // namespace tw
