#include "front/onnx/order.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "support/error.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

/// Its inputs, and the names that its branches take from around them.
std::vector<std::string_view> names_read(const NodeProto& node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    std::set<std::string_view> inner;
    for (const ValueProto& output : attribute.graph->outputs) inner.insert(output.name);
    for (const NodeProto& each : attribute.graph->nodes) {
      for (const std::string_view name : names_read(each)) inner.insert(name);
    }
    for (const NodeProto& each : attribute.graph->nodes) {
      for (const std::string& name : each.outputs) inner.erase(name);
    }
    for (const ValueProto& input : attribute.graph->inputs) inner.erase(input.name);
    for (const TensorProto& tensor : attribute.graph->initializers) inner.erase(tensor.name);
    append(names, inner);
  }
  return names;
}

struct Visit {
  const NodeProto* node;
  std::vector<std::string_view> unread;
};

[[noreturn]] void report_cycle(const std::vector<Visit>& path, const NodeProto* first) {
  constexpr size_t kMostShown = 8;
  std::vector<std::string> labels;
  for (auto visit = std::ranges::find(path, first, &Visit::node); visit != path.end(); ++visit) {
    if (labels.size() <= kMostShown) {
      labels.push_back(labels.size() < kMostShown ? label_of(*visit->node).text() : "...");
    }
  }
  fail("the graph has a cycle: {} needs {}", joined(labels, " needs "), label_of(*first).text());
}

}  // namespace

NodeLabel label_of(const NodeProto& node, const std::string& place) {
  const std::string& name =
      node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  const std::string domain = node.domain.empty() ? "" : node.domain + ".";
  // Every node that a call expands to repeats the call's label.
  return {fmt::format("{:.100}{:.100}", domain, node.op_type),
          fmt::format("'{:.200}'{}", name, place)};
}

bool is_needed(const NodeProto& node, const std::set<std::string_view>& needed) {
  return any_of(node.outputs,
                [&](const std::string& name) { return !name.empty() && needed.contains(name); });
}

std::set<std::string_view> needed_names(const GraphProto& graph,
                                        const std::vector<const NodeProto*>& ordered) {
  std::set<std::string_view> needed;
  for (const ValueProto& output : graph.outputs) needed.insert(output.name);
  for (const NodeProto* node : std::views::reverse(ordered)) {
    if (!is_needed(*node, needed)) continue;
    for (const std::string_view name : names_read(*node)) needed.insert(name);
  }
  return needed;
}

std::vector<const NodeProto*> ordered_nodes(const GraphProto& graph) {
  std::unordered_map<std::string_view, const NodeProto*> producers;
  for (const NodeProto& node : graph.nodes) {
    for (const std::string& name : node.outputs) {
      if (!name.empty()) producers.emplace(name, &node);
    }
  }
  enum class Mark : uint8_t { unseen, on_path, placed };
  std::vector<Mark> marks(graph.nodes.size());
  std::vector<const NodeProto*> order;
  std::vector<Visit> path;
  const auto enter = [&](const NodeProto* node) {
    Mark& mark = marks[node - graph.nodes.data()];
    if (mark == Mark::on_path) report_cycle(path, node);
    if (mark == Mark::placed) return;
    mark = Mark::on_path;
    path.push_back({node, names_read(*node)});
  };
  for (const NodeProto& root : graph.nodes) {
    for (enter(&root); !path.empty();) {
      Visit& visit = path.back();
      if (visit.unread.empty()) {
        marks[visit.node - graph.nodes.data()] = Mark::placed;
        order.push_back(visit.node);
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(visit.unread.back());
      visit.unread.pop_back();
      if (producer != producers.end()) enter(producer->second);
    }
  }
  return order;
}

}  // namespace tw::onnx
