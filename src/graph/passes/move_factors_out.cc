#include "graph/passes/passes.h"
#include "graph/passes/patterns.h"
#include "graph/rebuild.h"
#include "support/lists.h"

namespace tw::graph {
namespace {

/// If `read` is of a product or a quotient whose one side is the same in all terms of `sum`, leaves
/// it the other side, and has `result` make up for that.
bool take_factor(const Graph& graph, Term& read, const Term& sum, Term& result) {
  const Term formula = formula_at(graph[*value_read(read)], read.operands);
  if (!is_infix(formula, "*") && !is_infix(formula, "/")) return false;
  const size_t shared = formula.word == "*" && is_reduced(formula.operands[1], sum) ? 0 : 1;
  const Term& rest = formula.operands[1 - shared];
  if (is_reduced(formula.operands[shared], sum) || !value_read(rest)) return false;
  result = infix_term(formula.word, std::move(result), formula.operands[shared]);
  read = rest;
  return true;
}

/// A sum of no terms is 0, whatever their factor would have been.
bool has_terms(const Graph& graph, const Term& sum) {
  std::map<std::string, Expr> sizes;
  for (const Size& size : graph.sizes()) sizes.emplace(size.var->name, size.var);
  return all_of(sum.ranges, [&](const lang::Range& range) {
    const auto end = range.start || !range.end ? std::nullopt : index_of(*range.end, sizes);
    return end && graph.facts().bounds(*end).lo > 0;
  });
}

}  // namespace

Graph move_factors_out(const Graph& graph) {
  PerValue<Uses> uses = uses_of(graph);
  Constancy is_constant(graph);
  PerValue<bool> may_give;
  return rebuild(graph, [&](Graph& made, Value old, Node node) {
    const bool is_wide = node.dtype == DType::f32 || node.dtype == DType::f64;
    if (factors_of(node) == nullptr || !is_wide || !is_contraction(node) ||
        !has_terms(made, node.definition.value)) {
      const bool gives = is_wide && is_map(node) && uses[old].is_private() && !is_constant(old);
      const Value value = made.add(std::move(node));
      may_give[value] = gives;
      return value;
    }
    Term& sum = node.definition.value;
    const auto next = static_cast<Value>(made.size());
    Term result = read_term(next, own_indices(node.shape.size()));
    for (Term& factor : sum.operands[0].operands) {
      while (value_read(factor) && may_give[*value_read(factor)] &&
             take_factor(made, factor, sum, result)) {
      }
    }
    const Value value = made.add(node);
    if (value_read(result)) return value;
    return made.add(formula_node(node, node.dtype, node.shape, std::move(result)));
  });
}

}  // namespace tw::graph
