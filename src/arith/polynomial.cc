#include "arith/polynomial.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"

namespace tw {
namespace {

/// A term of a polynomial, with its atoms in order.
struct Monomial {
  std::vector<Expr> atoms;
  int64_t factor = 0;
};

/// The greatest term, by degree and then by atoms: an order that multiplying keeps.
Monomial leading_term(const Linear& form) {
  Monomial leading{.factor = form.constant};
  for (const auto& [atom, factor] : form.terms) {
    Monomial term{atoms_of(atom), factor};
    const bool greater =
        term.atoms.size() == leading.atoms.size()
            ? std::ranges::lexicographical_compare(term.atoms, leading.atoms, ExprOrder())
            : term.atoms.size() > leading.atoms.size();
    if (greater) leading = std::move(term);
  }
  return leading;
}

}  // namespace

std::optional<Linear> exact_quotient(Linear a, const Linear& b) {
  constexpr int kMostTerms = 64;
  const Monomial first = leading_term(b);
  if (first.factor == 0) return std::nullopt;
  const Expr divisor = b.to_expr();
  Linear result;
  for (int i = 0; i < kMostTerms; ++i) {
    if (a == Linear()) return result;
    const Monomial next = leading_term(a);
    if (next.factor % first.factor != 0 ||
        !std::ranges::includes(next.atoms, first.atoms, ExprOrder())) {
      break;
    }
    std::vector<Expr> atoms;
    std::ranges::set_difference(next.atoms, first.atoms, std::back_inserter(atoms), ExprOrder());
    const Expr term = product(atoms) * (next.factor / first.factor);
    a.add(Linear(term * divisor), -1);
    result.add(Linear(term));
  }
  return std::nullopt;
}

std::optional<Line> as_line_in(const Linear& form, const Var& var) {
  Line line{.rest = form};
  const Linear with =
      line.rest.extract([&](const Linear::Term& term) { return uses(term.atom, var); });
  const std::optional<Linear> slope = exact_quotient(with, Linear(var));
  if (!slope || uses(slope->to_expr(), var)) return std::nullopt;
  line.slope = *slope;
  return line;
}

}  // namespace tw
