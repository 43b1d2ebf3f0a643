// The order in which a graph's nodes can run.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "front/onnx/proto.h"

namespace tw::onnx {

/// The file's order, if that has each node after those that it reads. Throws an `Error` that names
/// the nodes of a cycle.
std::vector<const NodeProto*> ordered_nodes(const GraphProto& graph);

/// The tensors that the outputs depend on, given the `ordered` nodes. They point into the graph.
std::set<std::string_view> needed_names(const GraphProto& graph,
                                        const std::vector<const NodeProto*>& ordered);
bool is_needed(const NodeProto& node, const std::set<std::string_view>& needed);

struct NodeLabel {
  std::string op;     ///< "Conv"
  std::string where;  ///< "'features.0'"
  std::string text() const { return op + " " + where; }
};

/// A node with no name goes by its first output. `place` follows the name.
NodeLabel label_of(const NodeProto& node, const std::string& place = "");

}  // namespace tw::onnx
