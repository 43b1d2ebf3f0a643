#include "graph/extents.h"

#include <algorithm>
#include <utility>

#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/print.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::graph {
namespace {

/// A term of a polynomial, with its atoms in order.
struct Monomial {
  std::vector<Expr> atoms;
  int64_t factor = 0;
};

bool before(const Expr& a, const Expr& b) { return std::is_lt(compare(a, b)); }

void add_atoms(const Expr& atom, std::vector<Expr>& atoms) {
  if (const Binary* both = as_binary(atom, BinaryOp::mul)) {
    add_atoms(both->a, atoms);
    add_atoms(both->b, atoms);
  } else {
    atoms.push_back(atom);
  }
}

/// The greatest term, by degree and then by atoms: an order that multiplying keeps.
Monomial leading_term(const Linear& form) {
  Monomial leading{.factor = form.constant};
  for (const auto& [atom, factor] : form.terms) {
    Monomial term{.factor = factor};
    add_atoms(atom, term.atoms);
    std::ranges::sort(term.atoms, before);
    const bool greater =
        term.atoms.size() == leading.atoms.size()
            ? std::ranges::lexicographical_compare(term.atoms, leading.atoms, before)
            : term.atoms.size() > leading.atoms.size();
    if (greater) leading = std::move(term);
  }
  return leading;
}

Expr opposite_of(const Expr& condition) {
  const auto* node = condition.as<Binary>();
  TW_CHECK(node != nullptr && is_comparison(node->op));
  switch (node->op) {
    case BinaryOp::lt: return le(node->b, node->a);
    case BinaryOp::le: return lt(node->b, node->a);
    case BinaryOp::eq: return binary(BinaryOp::ne, node->a, node->b);
    default: return eq(node->a, node->b);
  }
}

}  // namespace

Extents::Extents(const Graph& graph) : graph_(graph), facts_(graph.facts()) {
  names_.reserve(graph.sizes().size());
  for (size_t i = 0; i < graph.sizes().size(); ++i) {
    names_.emplace_back(graph.sizes()[i].var, new_var(graph.size_names()[i]));
  }
}

Expr Extents::simplified(Expr e) const {
  // Nested clamps can double an expression at each operator of a long chain.
  constexpr int64_t kMostNodes = 512;
  if (as_int(e)) return e;
  e = simplify(std::move(e), facts_);
  if (node_count(e) > kMostNodes) fail_over_range("a shape is too complex to work out", e);
  return e;
}

std::optional<bool> Extents::truth_of(const Expr& condition) const {
  const Expr simple = simplified(condition);
  if (const auto known = as_int(simple)) return *known != 0;
  // Intervals see through the products and quotients that the prover takes as opaque.
  for (const bool holds : {true, false}) {
    const auto slack = slack_of(holds ? condition : opposite_of(condition));
    if (slack && facts_.bounds(*slack).lo >= 0) return holds;
  }
  return std::nullopt;
}

bool Extents::same(const Expr& a, const Expr& b) const {
  if (as_int(a) && as_int(b)) return as_int(a) == as_int(b);
  return equal(a, b) || proves(eq(a, b));
}

bool Extents::same(const Dims& a, const Dims& b) const {
  return std::ranges::equal(a, b, [&](const Expr& x, const Expr& y) { return same(x, y); });
}

std::optional<Expr> Extents::quotient(const Expr& a, const Expr& b) const {
  constexpr int kMostTerms = 64;
  const Expr divisor = simplified(b);
  const Monomial first = leading_term(Linear(divisor));
  if (first.factor == 0) return std::nullopt;
  Linear rest(simplified(a));
  Expr result = 0;
  for (int i = 0; i < kMostTerms; ++i) {
    if (rest == Linear()) return simplified(result);
    const Monomial next = leading_term(rest);
    if (next.factor % first.factor != 0 ||
        !std::ranges::includes(next.atoms, first.atoms, before)) {
      break;
    }
    std::vector<Expr> atoms;
    std::ranges::set_difference(next.atoms, first.atoms, std::back_inserter(atoms), before);
    const Expr term = product(atoms) * (next.factor / first.factor);
    rest.add(Linear(term * divisor), -1);
    result = result + term;
  }
  return std::nullopt;
}

bool Extents::decide(const Expr& condition) const {
  if (const std::optional<bool> known = truth_of(condition)) return *known;
  fail_over_range(fmt::format("a shape or a branch depends on whether {}", describe(condition)),
                  condition);
}

int64_t Extents::fixed(const Expr& e, std::string_view what) const {
  if (const auto value = as_int(simplified(e))) return *value;
  fail_over_range(fmt::format("{} must be one number, but is {}", what, describe(e)), e);
}

void Extents::fail_over_range(std::string_view problem, const Expr& cause) const {
  std::vector<std::string> sizes;
  for (size_t i = 0; i < graph_.sizes().size(); ++i) {
    const Size& size = graph_.sizes()[i];
    if (!uses(cause, size.var)) continue;
    sizes.push_back(fmt::format("'{}' (now {}..{})", graph_.size_names()[i], size.lo, size.hi));
  }
  if (sizes.empty()) fail("{}", problem);
  fail("{}; fix the size {}, or narrow its range", problem, joined(sizes, " or "));
}

std::string Extents::describe(const Expr& e) const { return to_string(substitute(e, names_)); }

std::string Extents::describe(const Dims& shape) const {
  return fmt::format("[{}]", joined(mapped(shape, [&](const Expr& e) { return describe(e); })));
}

}  // namespace tw::graph
