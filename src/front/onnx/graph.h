// A model with its functions expanded, its names resolved and its nodes in order.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "front/onnx/operator.h"
#include "front/onnx/order.h"
#include "front/onnx/proto.h"

namespace tw::onnx {

/// The number of a tensor, among all of a program's.
using Slot = int32_t;
/// For an optional input or output that is left out.
constexpr Slot kAbsent = -1;

/// Something that is not supported. Those that differ only in `label.where` are told as one.
struct Refusal {
  NodeLabel label;  ///< It has no `op` unless it is about a node.
  std::string reason;
  std::string_view noun = "node";  ///< Or "input", "output" or "tensor".
};

struct Body;

/// A node whose inputs, attributes and outputs fit its signature.
struct Node {
  const Schema* signature = nullptr;
  NodeLabel label;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::map<std::string_view, const AttributeProto*> attributes;
  /// Of the attributes that are graphs.
  std::vector<Body> branches;
};

struct Body {
  std::string_view attribute;  ///< A branch's name.
  std::vector<Slot> inputs;    ///< Of the body of a loop.
  std::vector<Node> nodes;
  std::vector<Slot> outputs;
  std::vector<Refusal> refusals;  ///< Apart from those in branches.
};

/// It points into the model.
struct Graph {
  Body main;
  /// For each slot, its initializer or null.
  std::vector<const TensorProto*> initializers;
  /// Those of the model's inputs.
  std::vector<Slot> inputs;
  std::map<std::pair<const Operator*, int64_t>, Schema> signatures;
};

/// Throws an `Error` if the model is malformed, as by a cycle or a name that nothing defines.
Graph resolve(const ModelProto& model);

/// Throws an `Error` that lists the refusals of the body and of its branches, if the body itself
/// has any. A branch that is never taken may hold anything.
void require_supported(const Body& body);

/// For each slot, a node that needs to know its value, or null. With `counts_extents` that is also
/// one whose extents or branch depend on it.
std::vector<const Node*> find_deciding(const Graph& program, bool counts_extents);

}  // namespace tw::onnx
