#include "program/passes/passes.h"
#include "program/passes/patterns.h"
#include "program/rebuild.h"

namespace tw::program {
namespace {

/// Whether storing the term as `narrow` changes nothing: it only moves such elements, or is a cast.
bool is_stored_exactly(const Program& graph, const Term& term, DType narrow) {
  if (const std::optional<Value> value = value_read(term)) return graph[*value].dtype == narrow;
  if (term.kind == Term::Kind::choice) {
    return is_stored_exactly(graph, term.operands[0], narrow) &&
           is_stored_exactly(graph, term.operands[2], narrow);
  }
  return is_zero(term) || (term.kind == Term::Kind::call && parse_dtype(term.word) == narrow);
}

Value converted(Program& graph, Value value, DType dtype) {
  if (graph[value].dtype == dtype) return value;
  Node copy = copy_of(graph, value);
  copy.dtype = dtype;
  copy.definition.value = cast_term(dtype, std::move(copy.definition.value));
  return graph.add(std::move(copy));
}

Value widened(Program& graph, Node node) {
  if (!is_narrow_float(node.dtype)) return graph.add(std::move(node));
  const auto is_exact = [&] { return is_stored_exactly(graph, node.definition.value, node.dtype); };
  if (node.kind == Node::Kind::formula && !is_exact()) node.dtype = DType::f32;
  if (node.kind == Node::Kind::update &&
      (node.definition.scatter->assignment.text != "=" || !is_exact())) {
    node.source = converted(graph, node.source, DType::f32);
  }
  if (node.kind == Node::Kind::update || node.kind == Node::Kind::reshape)
    node.dtype = graph[node.source].dtype;
  return graph.add(std::move(node));
}

}  // namespace

Program widen_intermediates(const Program& graph) {
  const Program wide = rebuild(
      graph, [](Program& made, Value, Node node) { return widened(made, std::move(node)); });
  Program result = wide.without_nodes();
  for (const Value value : wide.values()) result.add(wide[value]);
  for (size_t i = 0; i < wide.outputs().size(); ++i) {
    const auto& [name, value] = wide.outputs()[i];
    result.output(name, converted(result, value, graph[graph.outputs()[i].value].dtype));
  }
  return result;
}

}  // namespace tw::program
