// The order in which a graph's nodes can run.
#pragma once

#include <string>
#include <vector>

#include "front/onnx/proto.h"

namespace tw::onnx {

/// The file's order, if that has each node after those that it reads. Throws an `Error` that names
/// the nodes of a cycle.
std::vector<const NodeProto*> ordered_nodes(const GraphProto& graph);

struct NodeLabel {
  std::string op;     ///< "Conv"
  std::string where;  ///< "'features.0'"
  std::string text() const { return op + " " + where; }
};

/// A node with no name goes by its first output. `place` follows the name.
NodeLabel label_of(const NodeProto& node, const std::string& place = "");

}  // namespace tw::onnx
