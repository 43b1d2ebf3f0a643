#include "front/onnx/translate.h"

#include "front/onnx/call.h"
#include "front/operators/quantization.h"
#include "runtime/interruption.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

class Importer {
 public:
  Importer(const Graph& program, Builder& b, const std::map<Slot, Buffer>& given)
      : program_(program), b_(b), values_(program.initializers.size()) {
    for (const auto& [slot, value] : given) values_[slot] = value;
  }

  Buffers run(const Body& body) {
    require_supported(body);
    for (const Node& node : body.nodes) {
      poll_interruption();
      about(node.label.text(), [&] { run(node); });
    }
    return mapped(body.outputs, [&](Slot slot) { return value_of(slot); });
  }

 private:
  /// An initializer joins the graph when it is first used.
  Buffer value_of(Slot slot) {
    if (!values_[slot]) {
      const TensorProto* tensor = program_.initializers[slot];
      TW_CHECK(tensor != nullptr);
      b_.set_label(tensor->name);
      values_[slot] = b_.constant(tensor->elements);
      if (const auto& packing = tensor->packing) {
        values_[slot] = unpacked(b_, *values_[slot], {packing->shape.begin(), packing->shape.end()},
                                 packing->bits, packing->is_signed);
      }
    }
    return *values_[slot];
  }

  void run(const Node& node) {
    Call::Inputs inputs = mapped(node.inputs, [&](Slot slot) {
      return slot == kAbsent ? std::nullopt : std::optional(value_of(slot));
    });
    b_.set_label(node.label.text());
    const auto run_branch = [&](const Body& branch) { return run(branch); };
    const Call call(b_, node, std::move(inputs), run_branch);
    const Buffers results = call.op().convert(b_, call);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!call.wants(i)) continue;
      if (i >= results.size()) fail("it has no output number {}", i + 1);
      values_[node.outputs[i]] = results[i];
    }
  }

  const Graph& program_;
  Builder& b_;
  std::vector<std::optional<Buffer>> values_;
};

}  // namespace

Buffers translate_program(const Graph& program, Builder& b, const std::map<Slot, Buffer>& given) {
  return Importer(program, b, given).run(program.main);
}

}  // namespace tw::onnx
