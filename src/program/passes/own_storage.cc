#include <set>

#include "program/passes/passes.h"
#include "program/rebuild.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Whether an update may change its source in place: a call computes it, and nothing else reads it.
bool may_overwrite(const Program& graph, Value update, PerValue<Uses>& uses,
                   Constancy& is_constant) {
  const auto is_output = [&](Value value) {
    return any_of(graph.outputs(), [&](const Output& output) { return output.value == value; });
  };
  Value value = graph[update].source;
  bool is_read = false;
  each_part(graph[update].definition,
            [&](const Term& part) { is_read = is_read || value_read(part) == value; });
  if (is_read || is_constant(value) != is_constant(update)) return false;
  while (uses[value].readers.size() == 1 && !is_output(value)) {
    const Node::Kind kind = graph[value].kind;
    if (kind != Node::Kind::reshape)
      return kind == Node::Kind::formula || kind == Node::Kind::update;
    value = graph[value].source;
  }
  return false;
}

}  // namespace

Program own_storage(const Program& graph) {
  PerValue<Uses> uses = uses_of(graph);
  Constancy was_constant(graph);
  const Program updated = rebuild(graph, [&](Program& made, Value old, Node node) {
    if (node.kind == Node::Kind::update && !may_overwrite(graph, old, uses, was_constant))
      node.source = made.add(copy_of(made, node.source));
    return made.add(std::move(node));
  });

  Program result = updated.without_nodes();
  for (const Value value : updated.values()) result.add(updated[value]);
  Constancy is_constant(updated);
  std::set<Value> claimed;
  for (const Output& output : updated.outputs()) {
    const Value storage = storage_of(updated, output.value);
    const bool is_own = updated[storage].kind == Node::Kind::formula &&
                        !is_constant(output.value) && claimed.insert(storage).second;
    result.output(output.name, is_own ? output.value : result.add(copy_of(result, output.value)));
  }
  return result;
}

}  // namespace tw::program
