// Any bytes are either refused with an `Error`, or give a graph.
#include "front/onnx/model.h"
#include "support/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    const auto model = tw::onnx::parse_model({reinterpret_cast<const char*>(data), size});
    tw::Binding binding;
    for (const tw::Port& input : model->interface().inputs) {
      if (input.decides_shapes) return 0;
      if (!input.shape) binding.shapes[input.name] = {2, 3};
    }
    for (const tw::Size& open : model->interface().sizes) binding.sizes[open.var->name] = {1, 5};
    model->instantiate(binding);
  } catch (const tw::Error&) {
    return 0;
  }
  return 0;
}
