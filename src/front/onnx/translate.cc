#include "front/onnx/translate.h"

#include "front/onnx/call.h"
#include "runtime/interruption.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

/// An operator that takes any type and gives it back keeps a small one too.
Values with_small_type(const Buffers& results, const Node& node, const Values& inputs) {
  Values values(results.begin(), results.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].small == nullptr || node.signature->input(i)->type != "T") continue;
    for (Value& value : values) {
      if (value.tensors[0]->dtype == inputs[i].tensors[0]->dtype) value.small = inputs[i].small;
    }
  }
  return values;
}

class Importer {
 public:
  Importer(const Graph& program, Builder& b, const std::map<Slot, Value>& given)
      : program_(program), b_(b), values_(program.initializers.size()) {
    for (const auto& [slot, value] : given) values_[slot] = value;
  }

  Values run(const Body& body, const Values& inputs) {
    require_supported(body);
    if (body.inputs.size() != inputs.size())
      fail("its '{}' takes {} inputs, but is given {}", body.attribute, body.inputs.size(),
           inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) values_[body.inputs[i]] = inputs[i];
    for (const Node& node : body.nodes) {
      poll_interruption();
      about(node.label.text(), [&] { run(node); });
    }
    return mapped(body.outputs, [&](Slot slot) { return value_of(slot); });
  }

 private:
  /// An initializer joins the graph when it is first used.
  Value value_of(Slot slot) {
    if (slot == kAbsent) return {};
    if (!values_[slot]) {
      const TensorProto* tensor = program_.initializers[slot];
      TW_CHECK(tensor != nullptr);
      b_.set_label(tensor->name);
      values_[slot] = constant_of(b_, *tensor);
    }
    return *values_[slot];
  }

  void run(const Node& node) {
    const Values inputs = mapped(node.inputs, [&](Slot slot) { return value_of(slot); });
    b_.set_label(node.label.text());
    const auto run_body = [&](const Body& body, const Values& given) { return run(body, given); };
    const Call call(b_, node, inputs, run_body);
    const Converter& convert = call.op().convert;
    const Values results = convert.to_values != nullptr
                               ? convert.to_values(b_, call)
                               : with_small_type(convert.to_tensors(b_, call), node, inputs);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!call.wants(i)) continue;
      if (i >= results.size()) fail("it has no output number {}", i + 1);
      values_[node.outputs[i]] = results[i];
    }
  }

  const Graph& program_;
  Builder& b_;
  std::vector<std::optional<Value>> values_;
};

}  // namespace

Values translate_program(const Graph& program, Builder& b, const std::map<Slot, Value>& given) {
  return Importer(program, b, given).run(program.main, {});
}

}  // namespace tw::onnx
