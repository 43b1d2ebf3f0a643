#include "program/passes/passes.h"
#include "program/passes/patterns.h"
#include "program/rebuild.h"
#include "support/lists.h"

namespace tw::program {
namespace {

bool same_text(const Term& a, const Term& b) { return lang::to_text(a) == lang::to_text(b); }

/// The formula that a term stands for, if it is a read of a map.
Term expanded(const Program& graph, Term term) {
  while (value_read(term) && is_map(graph[*value_read(term)]))
    term = formula_at(graph[*value_read(term)], term.operands);
  return term;
}

/// The reduction by `reducer` that a term reads, if it reads one.
std::optional<Term> reduction_at(const Program& graph, const Term& read, std::string_view reducer) {
  const std::optional<Value> value = value_read(read);
  if (!value || is_ordered(graph[*value])) return std::nullopt;
  const Term& formula = graph[*value].definition.value;
  if (formula.kind != Term::Kind::reduction || formula.word != reducer) return std::nullopt;
  return formula_at(graph[*value], read.operands);
}

/// Whether the element that `read` takes is one of the terms of `sum`.
bool is_term_of(const Program& graph, const Term& read, const Term& sum) {
  const Term& term = sum.operands[0];
  if (!value_read(read) || value_read(term) != value_read(read)) return false;
  Terms subscripts = term.operands;
  const Dims& shape = graph[*value_read(read)].shape;
  for (const lang::Range& range : sum.ranges) {
    const size_t axis =
        std::ranges::find(term.operands, range.index.text, &Term::word) - term.operands.begin();
    if (axis == shape.size() || range.start || !range.end ||
        !same_text(*range.end, term_of(shape[axis]))) {
      return false;
    }
    subscripts[axis] = read.operands[axis];
  }
  return std::ranges::equal(subscripts, read.operands, same_text);
}

/// Whether it is `sum(exp(x - max(x)))`. Each term is then at most 1, and the sum at least 1.
bool sums_shifted_exponentials(const Program& graph, const Term& sum) {
  const Term power = expanded(graph, sum.operands[0]);
  if (power.kind != Term::Kind::call || power.word != "exp") return false;
  const Term exponent = expanded(graph, power.operands[0]);
  if (!is_infix(exponent, "-") || is_reduced(exponent.operands[1], sum)) return false;
  const std::optional<Term> peak = reduction_at(graph, exponent.operands[1], "max");
  Term wanted = sum;
  wanted.word = "max";
  wanted.operands[0] = exponent.operands[0];
  return peak && same_text(*peak, wanted);
}

/// Whether the term is a softmax's quotient, with one divisor for all the terms of `product`.
bool is_softmax(const Program& graph, const Term& term, const Term& product) {
  if (!is_infix(term, "/") || is_reduced(term.operands[1], product)) return false;
  const std::optional<Term> total = reduction_at(graph, term.operands[1], "sum");
  return total && is_term_of(graph, term.operands[0], *total) &&
         sums_shifted_exponentials(graph, *total);
}

/// A sum of no terms is 0, whatever their divisor would have been.
bool has_terms(const Program& graph, const Term& sum) {
  std::map<std::string, Expr> sizes;
  for (const Size& size : graph.sizes()) sizes.emplace(size.var->name, size.var);
  return all_of(sum.ranges, [&](const lang::Range& range) {
    const auto end = range.start || !range.end ? std::nullopt : index_of(*range.end, sizes);
    return end && graph.facts().bounds(*end).lo > 0;
  });
}

}  // namespace

Program delay_softmax_division(const Program& graph) {
  PerValue<Uses> uses = uses_of(graph);
  Constancy is_constant(graph);
  PerValue<bool> is_private_map;
  return rebuild(graph, [&](Program& made, Value old, Node node) {
    if (factors_of(node) == nullptr || !is_contraction(node) ||
        !has_terms(made, node.definition.value)) {
      is_private_map[static_cast<Value>(made.size())] =
          is_map(node) && uses[old].is_private() && !is_constant(old);
      return made.add(std::move(node));
    }
    Term& sum = node.definition.value;
    for (Term& factor : sum.operands[0].operands) {
      if (!value_read(factor) || !is_private_map[*value_read(factor)]) continue;
      Term quotient = expanded(made, factor);
      if (!is_softmax(made, quotient, sum)) continue;
      factor = quotient.operands[0];
      quotient.operands[0] = read_term(made.add(node), own_indices(node.shape.size()));
      return made.add(formula_node(node, node.dtype, node.shape, std::move(quotient)));
    }
    return made.add(std::move(node));
  });
}

}  // namespace tw::program
