#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "ir/equal.h"
#include "program/passes/passes.h"
#include "program/rebuild.h"
#include "program/subscripts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Whether a map's read takes each element of a tensor of that shape exactly once: every subscript
/// is a number whose digits are the map's indices.
bool takes_each_once(const Program& graph, const Node& reader, const Term& read,
                     const Dims& shape) {
  Indices indices(graph, reader);
  std::set<std::string> used;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    std::optional<Linear> form = indices.affine(read.operands[axis]);
    if (!form || form->constant != 0) return false;
    std::ranges::sort(form->terms, {}, &Linear::Term::factor);
    Expr covered = 1;
    for (const auto& [index, factor] : form->terms) {
      const std::optional<Expr> extent = indices.extent_of(index);
      if (!extent || !is_const(covered, factor) || !used.insert(index.as<Variable>()->name).second)
        return false;
      covered = covered * *extent;
    }
    if (!equal(graph.simplified(covered), shape[axis])) return false;
  }
  return used.size() == reader.shape.size();
}

}  // namespace

Program align_producers(const Program& graph) {
  PerValue<Uses> uses = uses_of(graph);
  Constancy is_constant(graph);
  const std::vector<Value> values = graph.values();
  std::vector<Node> nodes = mapped(values, [&](Value value) { return graph[value]; });
  const auto at = [&](Value value) -> Node& { return nodes[static_cast<size_t>(value)]; };

  for (const Value value : std::views::reverse(values)) {
    Node& node = at(value);
    const std::vector<Value> readers = uses[value].readers;
    if (node.kind != Node::Kind::formula || is_ordered(node) || is_constant(value) ||
        uses[value].is_pinned || readers.empty()) {
      continue;
    }
    const Node& first = at(readers[0]);
    std::optional<Term> common;
    const bool agree = all_of(readers, [&](Value reader) {
      return is_map(at(reader)) && same_shape(at(reader).shape, first.shape) &&
             all_of(reads_of(at(reader).definition.value), [&](const Term* read) {
               if (value_read(*read) != value) return true;
               if (!common) common = *read;
               return lang::to_text(*read) == lang::to_text(*common);
             });
    });
    if (!agree || !common || reads_in_place(*common, first.shape.size()) ||
        !takes_each_once(graph, first, *common, node.shape)) {
      continue;
    }
    node.definition.value = formula_at(node, common->operands);
    node.shape = first.shape;
    tidy(graph, node);
    for (const Value reader : readers) {
      edit_parts(at(reader).definition.value, [&](Term& part) {
        if (value_read(part) == value) part.operands = own_indices(node.shape.size());
      });
    }
  }

  return with_nodes(graph, std::move(nodes));
}

}  // namespace tw::program
