#include "api/model_job.h"

#include "ir/build.h"
#include "runtime/device.h"
#include "support/lists.h"

namespace tw {
namespace {

bool decides(const onnx::Model& model, const onnx::Port& input) {
  return contains(model.deciding_inputs(), input.name);
}

/// Whether a translation depends on more of the input than its sizes.
bool is_telling(const onnx::Model& model, const onnx::Port& input) {
  return !input.shape || decides(model, input);
}

void check_dtype(const onnx::Model& model, const onnx::Port& input, const TensorView& tensor) {
  if (tensor.dtype == input.dtype) return;
  fail("input '{}' of '{}' must have dtype {}, but has {}", input.name, model.name(),
       name_of(input.dtype), name_of(tensor.dtype));
}

Signature signature_of(const onnx::Model& model, std::set<std::string> constants,
                       SizeSources sources) {
  std::vector<Size> sizes;
  const auto extent_of = [&](const onnx::Dimension& axis) -> Expr {
    if (axis.extent) return *axis.extent;
    const auto name = [](const Size& size) { return size.var->name; };
    const auto known = std::ranges::find(sizes, axis.size, name);
    return known != sizes.end() ? known->var : sizes.emplace_back(Size{new_var(axis.size)}).var;
  };
  std::vector<Param> params;
  for (const onnx::Port& input : model.inputs()) {
    if (input.shape) {
      params.push_back({Buffer(input.name, input.dtype, mapped(*input.shape, extent_of))});
    } else if (const auto given = sources.tensors.extract(input.name)) {
      check_dtype(model, input, given.mapped());
      constants.erase(input.name);
    }
  }
  return {model.name(), sizes, params, constants, sources};
}

onnx::Binding common_part(const ModelJob& job, const SizeValues& sizes) {
  onnx::Binding binding = {.constants = job.constants};
  for (const auto& [name, value] : sizes) binding.sizes[name] = {value, value};
  for (const auto& [name, range] : job.signature.ranges())
    binding.sizes[name] = {range.lo, range.hi};
  return binding;
}

void add_input(onnx::Binding& binding, const onnx::Model& model, const onnx::Port& input,
               const TensorView& tensor) {
  check_dtype(model, input, tensor);
  if (!input.shape) binding.shapes[input.name] = {tensor.shape.begin(), tensor.shape.end()};
  if (decides(model, input)) binding.constants[input.name] = copy_to_host(tensor);
}

}  // namespace

std::vector<TensorInfo> infos_of(const std::vector<onnx::Port>& ports) {
  return mapped(ports, [](const onnx::Port& port) {
    return TensorInfo{port.name, port.dtype,
                      port.shape ? static_cast<int>(port.shape->size()) : -1};
  });
}

ModelJob::ModelJob(const onnx::Model& model, const CompileOptions& options)
    : BasicJob(options, {},
               [&](const std::set<std::string>& constants, const SizeSources& sources) {
                 return signature_of(model, constants, sources);
               }),
      model(model) {
  program_files = model.files();
  for (const onnx::Port& input : model.inputs()) {
    const auto sample = options.inputs.find(input.name);
    if (sample != options.inputs.end() && is_telling(model, input))
      telling_samples[input.name] = copy_to_host(sample->second);
  }
}

std::vector<onnx::Port> ModelJob::inputs() const {
  return filtered(model.inputs(),
                  [&](const onnx::Port& port) { return !constants.contains(port.name); });
}

bool ModelJob::is_settled() const {
  return signature.fixed().size() + signature.ranges().size() == signature.sizes().size() &&
         !any_of(model.inputs(), [&](const onnx::Port& input) {
           return is_telling(model, input) && !constants.contains(input.name);
         });
}

onnx::Binding ModelJob::binding(std::string_view purpose) const {
  onnx::Binding binding = common_part(*this, all_sizes(purpose));
  for (const onnx::Port& input : model.inputs()) {
    if (!is_telling(model, input) || constants.contains(input.name)) continue;
    const auto sample = telling_samples.find(input.name);
    if (sample == telling_samples.end()) {
      fail("{} needs input '{}' of '{}', as a constant or a sample, since {}", purpose, input.name,
           model.name(), input.shape ? "its value decides a shape" : "its rank is not stated");
    }
    add_input(binding, model, input, sample->second.view());
  }
  return binding;
}

onnx::Binding ModelJob::binding(std::span<const TensorView> call) const {
  const std::vector<onnx::Port> ports = inputs();
  if (call.size() != ports.size())
    fail("'{}' takes {} inputs, but the call has {}", model.name(), ports.size(), call.size());
  std::vector<TensorView> ranked;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].shape) ranked.push_back(call[i]);
  }
  std::vector<int64_t> values(signature.sizes().size());
  signature.bind(ranked, values);
  onnx::Binding binding = common_part(*this, signature.named(values));
  for (size_t i = 0; i < ports.size(); ++i) add_input(binding, model, ports[i], call[i]);
  return binding;
}

}  // namespace tw
