#include "program/rebuild.h"

#include <algorithm>
#include <ranges>

#include "support/lists.h"

namespace tw::program {
namespace {

bool uses_size(const Node& node) {
  bool found = !all_of(node.shape, [](const Expr& extent) { return as_int(extent).has_value(); });
  if (node.kind == Node::Kind::formula || node.kind == Node::Kind::update) {
    each_part(node.definition, [&](const Term& part) {
      found = found || (part.kind == Term::Kind::name && part.word[0] == 'S');
    });
  }
  return found;
}

std::set<std::string> axes_in(const Term& term) {
  std::set<std::string> names = names_in(term);
  std::erase_if(names, [](const std::string& name) { return name[0] != 'i'; });
  return names;
}

}  // namespace

PerValue<Uses> uses_of(const Program& graph) {
  PerValue<Uses> uses;
  for (const Output& output : graph.outputs()) uses[output.value].is_pinned = true;
  const std::vector<Value> values = graph.values();
  for (const Value value : std::views::reverse(values)) {
    if (!uses[value].is_pinned && uses[value].readers.empty()) continue;
    std::ranges::reverse(uses[value].readers);
    const Node& node = graph[value];
    for (const Value operand : operands_of(node)) uses[operand].readers.push_back(value);
    if (node.kind == Node::Kind::reshape || node.kind == Node::Kind::update)
      uses[node.source].is_pinned = true;
  }
  return uses;
}

bool Constancy::operator()(Value value) {
  while (known_.size() <= static_cast<size_t>(value)) {
    const Node& node = graph_[static_cast<Value>(known_.size())];
    const auto is_constant = [&](Value read) { return known_[static_cast<size_t>(read)] != 0; };
    known_.push_back(static_cast<char>(node.kind != Node::Kind::input && !uses_size(node) &&
                                       all_of(operands_of(node), is_constant)));
  }
  return known_[static_cast<size_t>(value)] != 0;
}

Program rebuild(const Program& graph, FunctionRef<Value(Program&, Value, Node)> make) {
  PerValue<Uses> uses = uses_of(graph);
  Program made = graph.without_nodes();
  PerValue<Value> now;
  for (const Value value : graph.values()) {
    const bool is_used = uses[value].is_pinned || !uses[value].readers.empty();
    if (!is_used && graph[value].kind != Node::Kind::input) continue;
    Node node = graph[value];
    node.source = now[node.source];
    edit_parts(node.definition, [&](Term& part) {
      if (const auto read = value_read(part)) part.word = name_of(now[*read]);
    });
    const Value result = make(made, value, std::move(node));
    now[value] = result;
  }
  for (const Output& output : graph.outputs()) made.output(output.name, now[output.value]);
  return made;
}

Program pruned(const Program& graph) {
  return rebuild(graph, [](Program& made, Value, Node node) { return made.add(std::move(node)); });
}

Program with_nodes(const Program& graph, std::vector<Node> nodes) {
  Program made = graph.without_nodes();
  for (Node& node : nodes) made.add(std::move(node));
  for (const Output& output : graph.outputs()) made.output(output.name, output.value);
  return made;
}

Value storage_of(const Program& graph, Value value) {
  while (graph[value].kind == Node::Kind::reshape || graph[value].kind == Node::Kind::update)
    value = graph[value].source;
  return value;
}

bool is_map(const Node& node) {
  return node.kind == Node::Kind::formula && !has_reduction(node.definition.value) &&
         !is_ordered(node);
}

bool is_ordered(const Node& node) {
  if (node.kind != Node::Kind::formula) return node.kind == Node::Kind::update;
  bool found = false;
  each_part(node.definition.value, [&](const Term& part) {
    found = found || part.word == kSelf || part.word.starts_with("argsort");
  });
  return found;
}

const Terms* factors_of(const Node& node) {
  const Term& sum = node.definition.value;
  const bool matches = node.kind == Node::Kind::formula && sum.kind == Term::Kind::reduction &&
                       sum.word == "sum" && sum.operands[0].word == "*" && !is_ordered(node);
  return matches ? &sum.operands[0].operands : nullptr;
}

bool is_contraction(const Node& node) {
  const Term& term = node.definition.value;
  if (node.kind != Node::Kind::formula || term.kind != Term::Kind::reduction || is_ordered(node))
    return false;
  const auto reads =
      filtered(reads_of(term), [&](const Term* read) { return is_reduced(*read, term); });
  return any_of(reads, [&](const Term* read) { return axes_in(*read) != axes_in(*reads[0]); });
}

bool is_reduced(const Term& term, const Term& over) {
  const std::set<std::string> names = names_in(term);
  return any_of(over.ranges,
                [&](const lang::Range& range) { return names.contains(range.index.text); });
}

Node formula_node(const Node& like, DType dtype, Dims shape, Term formula) {
  Node node = {Node::Kind::formula, dtype, std::move(shape), like.label};
  node.definition.value = std::move(formula);
  return node;
}

Node copy_of(const Program& graph, Value value) {
  const Node& node = graph[value];
  return formula_node(node, node.dtype, node.shape,
                      read_term(value, own_indices(node.shape.size())));
}

}  // namespace tw::program
