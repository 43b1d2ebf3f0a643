// Any bytes are either refused with an `Error`, or give a graph.
#include "front/onnx/model.h"
#include "support/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    const auto model = tw::onnx::Model::parse({reinterpret_cast<const char*>(data), size});
    if (!model.deciding_inputs().empty()) return 0;
    tw::onnx::Binding binding;
    for (const tw::onnx::Port& input : model.inputs()) {
      if (!input.shape) {
        binding.shapes[input.name] = {2, 3};
        continue;
      }
      for (const tw::onnx::Dimension& axis : *input.shape) {
        if (!axis.extent) binding.sizes[axis.size] = {1, 5};
      }
    }
    model.translate(binding);
  } catch (const tw::Error&) {
    return 0;
  }
  return 0;
}
