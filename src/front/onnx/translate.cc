#include "front/onnx/translate.h"

#include "front/onnx/call.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

class Translator {
 public:
  Translator(const Graph& program, Builder& b, const std::map<Slot, Value>& given)
      : program_(program), b_(b), values_(program.initializers.size()) {
    for (const auto& [slot, value] : given) values_[slot] = value;
  }

  Values run(const Body& body) {
    require_supported(body);
    for (const Step& step : body.steps) {
      try {
        run(step);
      } catch (const Error& error) {
        fail("{}: {}", step.label, error.what());
      }
    }
    return mapped(body.outputs, [&](Slot slot) { return value_of(slot); });
  }

 private:
  /// An initializer joins the graph when it is first used.
  Value value_of(Slot slot) {
    if (!values_[slot]) {
      const TensorProto* tensor = program_.initializers[slot];
      TW_CHECK(tensor != nullptr);
      b_.graph().set_label(tensor->name);
      values_[slot] = add_constant(b_, *tensor);
    }
    return *values_[slot];
  }

  void run(const Step& step) {
    Call::Inputs inputs = mapped(step.inputs, [&](Slot slot) {
      return slot == kAbsent ? std::nullopt : std::optional(value_of(slot));
    });
    b_.graph().set_label(step.label);
    const auto run_branch = [&](const Body& branch) { return run(branch); };
    const Call call(b_, step, std::move(inputs), run_branch);
    const Values results = call.op().convert(b_, call);
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      if (!call.wants(i)) continue;
      if (i >= results.size()) fail("it has no output number {}", i + 1);
      values_[step.outputs[i]] = results[i];
    }
  }

  const Graph& program_;
  Builder& b_;
  std::vector<std::optional<Value>> values_;
};

}  // namespace

Values translate_program(const Graph& program, Builder& b, const std::map<Slot, Value>& given) {
  return Translator(program, b, given).run(program.main);
}

}  // namespace tw::onnx
