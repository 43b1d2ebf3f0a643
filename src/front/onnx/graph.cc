#include "front/onnx/graph.h"

#include <algorithm>
#include <functional>
#include <tuple>
#include <unordered_map>

#include "front/onnx/order.h"
#include "front/onnx/small_types.h"
#include "support/error.h"
#include "support/lists.h"
#include "support/words.h"

namespace tw::onnx {
namespace {

/// Functions that each call the next twice would otherwise fill the memory.
constexpr size_t kMostExpandedNodes = size_t{1} << 18;
/// Of calls and branches.
constexpr int kMostDepth = 64;

constexpr const char* kMissing = "the operator is not supported";

using Attributes = std::map<std::string_view, const AttributeProto*>;

/// The model's graph, or one call of a function.
struct Frame {
  const Frame* caller = nullptr;
  const FunctionProto* function = nullptr;
  const Opsets& opsets;
  Attributes attributes;
  /// What follows the labels of its nodes.
  std::string place;
};

class Scope {
 public:
  explicit Scope(const Scope* outer = nullptr) : outer_(outer) {}

  void define(std::string_view name, Slot slot) {
    if (!name.empty() && !slots_.emplace(name, slot).second) {
      fail("the tensor '{}' is defined twice", name);
    }
  }
  std::optional<Slot> find(std::string_view name) const {
    if (const auto found = slots_.find(name); found != slots_.end()) return found->second;
    return outer_ != nullptr ? outer_->find(name) : std::nullopt;
  }

 private:
  const Scope* outer_;
  std::unordered_map<std::string_view, Slot> slots_;
};

const Operator* operator_of(const NodeProto& proto) {
  return find_operator(proto.domain.empty() ? proto.op_type : proto.domain + "." + proto.op_type);
}

std::optional<std::string> refusal_of_type(int64_t code) {
  if (dtype_of(code) || small_type(code) != nullptr) return std::nullopt;
  return fmt::format("the element type {} is not supported", type_name(code));
}

std::optional<std::string> refusal_of(const Parameter& parameter, const AttributeProto& value) {
  if (value.kind == AttributeProto::Kind::tensor) return refusal_of_type(value.tensor.type);
  if (parameter.type == "type" && value.integers.size() == 1 && value.integers[0] != 0) {
    return refusal_of_type(value.integers[0]);
  }
  if (parameter.type == "graph" && !value.graph) {
    return fmt::format("the attribute '{}' must be a graph", parameter.name);
  }
  if (parameter.choices.size() > 1 &&
      (value.texts.size() != 1 || !contains(parameter.choices, value.texts[0]))) {
    return fmt::format("the {} '{}' is not supported", parameter.name, joined(value.texts));
  }
  return std::nullopt;
}

/// Some exporters write an attribute that they leave to its default as an empty string or list.
bool is_blank(const Parameter* parameter, const AttributeProto& value) {
  return parameter != nullptr && !parameter->choices.empty() &&
         (value.is_empty_list() || value.texts == std::vector<std::string>{""});
}

std::vector<std::string> refusals_of(const Node& node) {
  const Schema& signature = *node.signature;
  std::vector<std::string> refusals;
  const auto refuse = [&](const std::string& what) {
    refusals.push_back(fmt::format("{} is not supported in opset {}", what, signature.opset));
  };
  for (size_t i = 0; i < std::max(node.inputs.size(), signature.inputs.size()); ++i) {
    const Parameter* parameter = signature.input(i);
    const bool is_given = i < node.inputs.size() && node.inputs[i] != kAbsent;
    if (is_given && parameter == nullptr) refuse(fmt::format("input number {}", i + 1));
    if (!is_given && parameter != nullptr && !parameter->is_optional) {
      refusals.push_back(fmt::format("the input '{}' is missing", parameter->name));
    }
  }
  for (size_t i = signature.outputs.size(); i < node.outputs.size(); ++i) {
    if (node.outputs[i] != kAbsent && !signature.outputs.back().is_repeated) {
      refuse(fmt::format("output number {}", i + 1));
    }
  }
  for (const auto& [name, value] : node.attributes) {
    const Parameter* parameter = signature.attribute(name);
    if (parameter == nullptr) {
      refuse(fmt::format("the attribute '{}'", name));
    } else if (std::optional<std::string> refusal = refusal_of(*parameter, *value)) {
      refusals.push_back(*std::move(refusal));
    }
  }
  return refusals;
}

class Resolver {
 public:
  explicit Resolver(const ModelProto& model) : model_(model) {
    for (const FunctionProto& function : model.functions) {
      functions_[{function.domain, function.body.name, function.overload}] = &function;
    }
  }

  Graph run() && {
    const GraphProto& graph = model_.graph;
    if (graph.outputs.empty()) fail("the model has no outputs");
    Scope scope;
    add_initializers(graph, scope);
    for (const ValueProto& input : graph.inputs) {
      const std::optional<Slot> known = scope.find(input.name);
      if (known && program_.initializers[*known] != nullptr) {
        program_.inputs.push_back(*known);
        continue;
      }
      check_port("input", input);
      program_.inputs.push_back(new_slot());
      scope.define(input.name, program_.inputs.back());
    }
    program_.main.outputs = add_nodes(graph, {.opsets = model_.opsets}, scope, program_.main);
    for (const ValueProto& output : graph.outputs) {
      if (output.type != 0 || !output.other_kind.empty()) check_port("output", output);
    }
    return std::move(program_);
  }

 private:
  Slot new_slot(const TensorProto* initializer = nullptr) {
    program_.initializers.push_back(initializer);
    return static_cast<Slot>(program_.initializers.size() - 1);
  }

  void check_port(std::string_view role, const ValueProto& port) {
    if (port.name.empty()) fail("an {} of the model has no name", role);
    const std::optional<std::string> refusal =
        port.other_kind.empty() ? refusal_of_type(port.type)
                                : fmt::format("{} is not supported", port.other_kind);
    if (refusal) {
      program_.main.refusals.push_back({{"", "'" + port.name + "'"}, *refusal, role});
    }
  }

  void add_initializers(const GraphProto& graph, Scope& scope) {
    for (const TensorProto& tensor : graph.initializers)
      scope.define(tensor.name, new_slot(&tensor));
  }

  void expand_by(size_t nodes) {
    expanded_ += nodes;
    if (expanded_ > kMostExpandedNodes) {
      fail("the model's functions expand to more than {} nodes", kMostExpandedNodes);
    }
  }

  /// Returns the graph's outputs.
  std::vector<Slot> add_nodes(const GraphProto& graph, const Frame& frame, Scope& scope,
                              Body& body) {
    if (++depth_ > kMostDepth)
      fail("functions and branches are nested more than {} deep", kMostDepth);
    expand_by(frame.function != nullptr ? graph.nodes.size() + 1 : 0);
    const std::vector<const NodeProto*> nodes = ordered_nodes(graph);
    const std::set<std::string_view> needed = needed_names(graph, nodes);
    for (const TensorProto& tensor : graph.initializers) {
      if (!needed.contains(tensor.name)) continue;
      if (const std::optional<std::string> refusal = refusal_of_type(tensor.type))
        body.refusals.push_back({{"", "'" + tensor.name + "'"}, *refusal, "tensor"});
    }
    for (const NodeProto* proto : nodes) {
      if (is_needed(*proto, needed)) add_node(*proto, frame, scope, body);
    }
    --depth_;
    return mapped(graph.outputs, [&](const ValueProto& output) {
      const Slot slot = scope.find(output.name).value_or(kAbsent);
      if (slot == kAbsent) fail("nothing defines the output '{}'{}", output.name, frame.place);
      return slot;
    });
  }

  void add_node(const NodeProto& proto, const Frame& frame, Scope& scope, Body& body) {
    Node node = {.label = label_of(proto, frame.place)};
    node.inputs = mapped(proto.inputs, [&](const std::string& name) {
      const std::optional<Slot> slot = name.empty() ? kAbsent : scope.find(name);
      if (!slot) fail("{}: nothing defines its input '{}'", node.label.text(), name);
      return *slot;
    });
    for (const AttributeProto& attribute : proto.attributes) {
      if (attribute.reference.empty()) {
        node.attributes[attribute.name] = &attribute;
      } else if (frame.function == nullptr) {
        fail("{}: the attribute '{}' refers to a function's, but is in none", node.label.text(),
             attribute.name);
      } else if (frame.attributes.contains(attribute.reference)) {
        node.attributes[attribute.name] = frame.attributes.at(attribute.reference);
      }
    }

    const auto function = functions_.find({proto.domain, proto.op_type, proto.overload});
    if (function != functions_.end()) {
      const std::vector<Slot> results = expand(*function->second, node, frame, body);
      if (proto.outputs.size() > results.size())
        fail("{}: it has too many outputs", node.label.text());
      for (size_t i = 0; i < proto.outputs.size(); ++i) scope.define(proto.outputs[i], results[i]);
      return;
    }
    node.outputs =
        mapped(proto.outputs, [&](auto& name) { return name.empty() ? kAbsent : new_slot(); });
    const std::vector<std::string> refusals = choose_signature(proto, frame, node);
    for (const std::string& refusal : refusals) body.refusals.push_back({node.label, refusal});
    if (refusals.empty()) {
      add_branches(node, frame, scope);
    } else {
      add_missing_within(proto, frame, body);
    }
    for (size_t i = 0; i < proto.outputs.size(); ++i)
      scope.define(proto.outputs[i], node.outputs[i]);
    if (refusals.empty()) body.nodes.push_back(std::move(node));
  }

  /// So that whoever rewrites a refused loop does not then find that its body is refused too.
  void add_missing_within(const NodeProto& refused, const Frame& frame, Body& body) {
    for (const AttributeProto& attribute : refused.attributes) {
      if (!attribute.graph) continue;
      expand_by(frame.function != nullptr ? attribute.graph->nodes.size() : 0);
      for (const NodeProto& proto : attribute.graph->nodes) {
        if (operator_of(proto) == nullptr &&
            !functions_.contains({proto.domain, proto.op_type, proto.overload})) {
          body.refusals.push_back({label_of(proto, frame.place), kMissing});
        }
        add_missing_within(proto, frame, body);
      }
    }
  }

  /// Returns what is not supported.
  std::vector<std::string> choose_signature(const NodeProto& proto, const Frame& frame,
                                            Node& node) {
    const Operator* op = operator_of(proto);
    if (op == nullptr) return {kMissing};
    const Opsets& opsets = frame.opsets.contains("") ? frame.opsets : model_.opsets;
    if (proto.domain.empty() && !opsets.contains(""))
      fail("{}: the model does not say which opset it uses", node.label.text());
    // The other domains have one version.
    const int64_t opset = proto.domain.empty() ? opsets.at("") : 1;
    if (opset > kNewestOpset) {
      fail("the model uses opset {}, but the newest that is supported is {}", opset, kNewestOpset);
    }
    if (opset < op->since) {
      return {fmt::format("it is supported from opset {}, but the model uses opset {}", op->since,
                          opset)};
    }
    node.signature = &program_.signatures.try_emplace({op, opset}, *op, opset).first->second;
    std::erase_if(node.attributes, [&](const auto& given) {
      return is_blank(node.signature->attribute(given.first), *given.second);
    });
    return refusals_of(node);
  }

  void add_branches(Node& node, const Frame& frame, const Scope& outer) {
    for (const auto& [name, value] : node.attributes) {
      if (node.signature->attribute(name)->type != "graph") continue;
      Body branch = {.attribute = name};
      if (any_of(frame.attributes, [&](const auto& given) { return given.second == value; })) {
        branch.refusals.push_back({node.label, "a branch that a call supplies is not supported"});
      } else {
        Scope scope(&outer);
        add_initializers(*value->graph, scope);
        for (const ValueProto& input : value->graph->inputs) {
          // Old exporters list initializers among the inputs.
          if (!contains(mapped(value->graph->initializers, std::mem_fn(&TensorProto::name)),
                        input.name))
            scope.define(input.name, branch.inputs.emplace_back(new_slot()));
        }
        branch.outputs = add_nodes(*value->graph, frame, scope, branch);
      }
      node.branches.push_back(std::move(branch));
    }
  }

  std::vector<Slot> expand(const FunctionProto& function, const Node& call, const Frame& caller,
                           Body& body) {
    for (const Frame* outer = &caller; outer != nullptr; outer = outer->caller) {
      if (outer->function == &function) {
        fail("the model has a cycle: the function '{}' calls itself", function.body.name);
      }
    }
    if (call.inputs.size() > function.body.inputs.size()) {
      fail("{}: it has too many inputs", call.label.text());
    }
    // The outermost call is the one that the user can find in the graph.
    Frame frame = {&caller, &function, function.opsets, call.attributes,
                   caller.place.empty() ? " in " + call.label.text() : caller.place};
    for (const AttributeProto& fallback : function.defaults) {
      frame.attributes.emplace(fallback.name, &fallback);
    }
    Scope scope;
    for (size_t i = 0; i < function.body.inputs.size(); ++i) {
      scope.define(function.body.inputs[i].name, i < call.inputs.size() ? call.inputs[i] : kAbsent);
    }
    return add_nodes(function.body, frame, scope, body);
  }

  const ModelProto& model_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto*>
      functions_;
  Graph program_;
  size_t expanded_ = 0;
  int depth_ = 0;
};

void add_refusals(const Body& body, std::vector<Refusal>& all) {
  append(all, body.refusals);
  for (const Node& node : body.nodes) {
    for (const Body& branch : node.branches) add_refusals(branch, all);
  }
}

void mark_deciding(const Body& body, bool counts_extents, std::vector<const Node*>& reasons) {
  const auto mark = [&](Slot slot, const Node* reason) {
    if (slot != kAbsent && reasons[slot] == nullptr) reasons[slot] = reason;
  };
  for (size_t position = body.nodes.size(); position-- > 0;) {
    const Node& node = body.nodes[position];
    const Node* reason = nullptr;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kAbsent || reasons[node.outputs[i]] == nullptr) continue;
      reason = reasons[node.outputs[i]];
      for (const Body& branch : node.branches) {
        if (branch.inputs.empty() && i < branch.outputs.size()) mark(branch.outputs[i], reason);
      }
    }
    for (const Body& branch : node.branches) mark_deciding(branch, counts_extents, reasons);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kAbsent) continue;
      const Parameter::Use use = node.signature->input(i)->use;
      if (use == Parameter::Use::shape_only) continue;
      const bool decides =
          use == Parameter::Use::decides || (counts_extents && use == Parameter::Use::may_decide);
      mark(node.inputs[i], decides ? &node : reason);
    }
  }
}

}  // namespace

Graph resolve(const ModelProto& model) { return Resolver(model).run(); }

void require_supported(const Body& body) {
  if (body.refusals.empty()) return;
  std::vector<Refusal> all;
  add_refusals(body, all);
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, size_t> counts;
  for (const Refusal& each : all) ++counts[{each.label.op, each.reason, each.noun}];
  std::vector<std::string> lines;
  for (const auto& [label, reason, noun] : all) {
    const auto& [op, where] = label;
    const size_t count = std::exchange(counts.at({op, reason, noun}), 0);
    if (count == 0) continue;
    lines.push_back(fmt::format("{}{}{} ({}{} {})", op, op.empty() ? "" : ": ", reason,
                                counted(count, noun), count == 1 ? ":" : ", such as", where));
  }
  fail("the model cannot be imported:\n  {}", joined(lines, "\n  "));
}

std::vector<const Node*> find_deciding(const Graph& program, bool counts_extents) {
  std::vector<const Node*> reasons(program.initializers.size());
  mark_deciding(program.main, counts_extents, reasons);
  return reasons;
}

}  // namespace tw::onnx
