#include "program/subscripts.h"

#include <algorithm>

#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "program/rebuild.h"
#include "support/lists.h"

namespace tw::program {
namespace {

using Kind = Term::Kind;

bool is_single(const lang::Range& range) {
  return !range.start && range.end && range.end->kind == Kind::integer && range.end->integer == 1;
}

/// The branch that a choice always takes, if it has one.
std::optional<Term> decided_branch(const Term& term, Indices& indices) {
  if (term.kind != Kind::choice) return std::nullopt;
  const std::optional<Expr> condition = indices.value_of(term.operands[1]);
  if (!condition || !as_int(*condition)) return std::nullopt;
  return term.operands[is_const(*condition, 0) ? 2 : 0];
}

void drop_single_terms(Term& reduction) {
  if (reduction.kind != Kind::reduction || reduction.word.starts_with("arg")) return;
  Replacements zeros;
  for (const lang::Range& range : reduction.ranges) {
    if (is_single(range)) zeros.emplace(range.index.text, integer_term(0));
  }
  if (zeros.empty()) return;
  std::erase_if(reduction.ranges, is_single);
  reduction = substituted(std::move(reduction), zeros);
  if (reduction.ranges.empty()) reduction = Term(reduction.operands[0]);
}

}  // namespace

Indices::Indices(const Program& graph, const Node& node) : facts_(graph.facts()) {
  for (const Size& size : graph.sizes()) names_.emplace(size.var->name, size.var);
  if (node.kind != Node::Kind::formula) return;
  const std::map<std::string, Expr> sizes = names_;
  for (size_t axis = 0; axis < node.shape.size(); ++axis)
    declare(index_name(axis), node.shape[axis]);
  // Two reductions may give one name different ranges. Nothing is then known of it.
  std::map<std::string, std::optional<Expr>> reduced;
  each_part(node.definition.value, [&](const Term& part) {
    for (const lang::Range& range : part.ranges) {
      const auto extent = range.start || !range.end ? std::nullopt : index_of(*range.end, sizes);
      const auto [entry, is_new] = reduced.emplace(range.index.text, extent);
      if (!is_new) entry->second.reset();
    }
  });
  for (const auto& [name, extent] : reduced) {
    if (extent) declare(name, simplified(*extent));
  }
}

void Indices::declare(const std::string& name, const Expr& extent) {
  const Var var = new_var(name);
  names_.emplace(name, var);
  extents_.emplace(name, extent);
  // With no value to take, anything would follow about it.
  if (!is_const(extent, 0)) facts_.bind(var, extent);
}

Expr Indices::simplified(Expr e) {
  return as_int(e) || e.as<Variable>() != nullptr ? e : simplify(std::move(e), facts_);
}

std::optional<Expr> Indices::value_of(const Term& term) {
  const std::optional<Expr> value = index_of(term, names_);
  return value ? std::optional(simplified(*value)) : std::nullopt;
}

std::optional<Linear> Indices::affine(const Term& term) {
  const std::optional<Expr> value = value_of(term);
  if (!value || value->dtype() != DType::index) return std::nullopt;
  const Linear form(*value);
  const auto is_name = [](const Linear::Term& part) { return part.atom.as<Variable>() != nullptr; };
  return all_of(form.terms, is_name) ? std::optional(form) : std::nullopt;
}

std::optional<Expr> Indices::extent_of(const Expr& index) const {
  const auto found = extents_.find(index.as<Variable>()->name);
  return found == extents_.end() ? std::nullopt : std::optional(found->second);
}

void tidy(const Program& graph, Node& node) {
  if (node.kind != Node::Kind::formula) return;
  Term& formula = node.definition.value;
  Replacements zeros;
  for (size_t axis = 0; axis < node.shape.size(); ++axis) {
    if (is_const(node.shape[axis], 1)) zeros.emplace(index_name(axis), integer_term(0));
  }
  formula = substituted(std::move(formula), zeros);
  edit_parts(formula, [](Term& part) { drop_single_terms(part); });

  Indices indices(graph, node);
  // The node's type stands in for that of the other branch.
  while (auto branch = decided_branch(formula, indices)) formula = std::move(*branch);
  edit_parts(formula, [&](Term& part) {
    if (auto branch = decided_branch(part, indices); branch && !adapts(*branch)) {
      part = std::move(*branch);
    } else if (part.kind == Kind::read) {
      for (Term& subscript : part.operands) {
        if (subscript.operands.empty()) continue;
        if (const auto value = indices.value_of(subscript)) subscript = term_of(*value);
      }
    }
  });
}

bool same_shape(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](const Expr& x, const Expr& y) { return equal(x, y); });
}

}  // namespace tw::program
