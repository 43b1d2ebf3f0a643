#include "front/onnx/growth.h"

#include <algorithm>

#include "front/onnx/call.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

size_t uses_in(const Body& body, Slot slot);

size_t uses_in(const Node& node, Slot slot) {
  size_t count = std::ranges::count(node.inputs, slot);
  for (const Body& inner : node.branches) count += uses_in(inner, slot);
  return count;
}

size_t uses_in(const Body& body, Slot slot) {
  size_t count = std::ranges::count(body.outputs, slot);
  for (const Node& node : body.nodes) count += uses_in(node, slot);
  return count;
}

bool appends(const Node& node) {
  const std::string_view name = node.signature->op.name;
  if (name == "SequenceInsert") return node.inputs.size() < 3 || node.inputs[2] == kAbsent;
  const auto axis = node.attributes.find("axis");
  return name == "Concat" && axis != node.attributes.end() &&
         axis->second->integers == std::vector<int64_t>{0};
}

enum class Use : uint8_t { passed_on, extended, other };

Use use_of(const Body& body, Slot input, Slot output);

/// What a node does with `input`, and the output that has the result.
std::pair<Use, Slot> use_in(const Node& node, Slot input) {
  const std::string_view name = node.signature->op.name;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    Use use = Use::other;
    if (name == "If" && node.inputs[0] != input) {
      use = Use::passed_on;
      for (const Body& side : node.branches)
        use = std::max(use,
                       i < side.outputs.size() ? use_of(side, input, side.outputs[i]) : Use::other);
    } else if (std::ranges::count(node.inputs, input) != 1 ||
               any_of(node.branches, [&](const Body& own) { return uses_in(own, input) > 0; })) {
      break;
    } else if (name == "Loop") {
      const Body& body = node.branches[0];
      const size_t place = i + kLoopInputs;
      if (place < std::min(node.inputs.size(), body.inputs.size()) && i + 1 < body.outputs.size() &&
          node.inputs[place] == input)
        use = use_of(body, body.inputs[place], body.outputs[i + 1]);
    } else if (node.inputs[0] == input) {
      use = appends(node) ? Use::extended : name == "Identity" ? Use::passed_on : Use::other;
    }
    if (use != Use::other) return {use, node.outputs[i]};
  }
  return {Use::other, kAbsent};
}

/// What a body does with `input`, if it does nothing but give it as `output`, perhaps with more at
/// its end.
Use use_of(const Body& body, Slot input, Slot output) {
  Use use = Use::passed_on;
  for (const Node& node : body.nodes) {
    const size_t own = uses_in(node, input);
    if (own == 0) continue;
    const auto [step, result] = use_in(node, input);
    if (step == Use::other || own != uses_in(body, input)) return Use::other;
    use = std::max(use, step);
    input = result;
  }
  return input == output && uses_in(body, output) == 1 ? use : Use::other;
}

}  // namespace

bool only_grows(const Body& body, size_t position) {
  return use_of(body, body.inputs[position + kLoopInputs], body.outputs[position + 1]) ==
         Use::extended;
}

}  // namespace tw::onnx
