#include "api/model_job.h"

#include "ir/build.h"
#include "ir/rewrite.h"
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

/// What is given for a placeholder such as "None" holds for each axis that has it.
void expand_placeholders(const onnx::Model& model, SizeSources& sources) {
  std::set<std::string> placeholders;
  for (const onnx::Port& input : model.inputs()) {
    for (const onnx::Dimension& axis : input.shape.value_or(std::vector<onnx::Dimension>())) {
      if (axis.placeholder.empty()) continue;
      placeholders.insert(axis.placeholder);
      if (sources.given.contains(axis.size) || sources.ranges.contains(axis.size)) continue;
      if (sources.given.contains(axis.placeholder))
        sources.given[axis.size] = sources.given.at(axis.placeholder);
      if (sources.ranges.contains(axis.placeholder))
        sources.ranges[axis.size] = sources.ranges.at(axis.placeholder);
    }
  }
  for (const std::string& placeholder : placeholders) {
    sources.given.erase(placeholder);
    sources.ranges.erase(placeholder);
  }
}

Signature signature_of(const onnx::Model& model, std::set<std::string> constants,
                       SizeSources sources) {
  expand_placeholders(model, sources);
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

/// Returns an input that has neither a value nor a sample but needs one, or else null.
const onnx::Port* add_telling_inputs(onnx::Binding& binding, const ModelJob& job) {
  for (const onnx::Port& input : job.model.inputs()) {
    if (!is_telling(job.model, input) || job.constants.contains(input.name)) continue;
    const auto sample = job.telling_samples.find(input.name);
    if (sample == job.telling_samples.end()) return &input;
    add_input(binding, job.model, input, sample->second.view());
  }
  return nullptr;
}

bool has_telling_inputs(const ModelJob& job) {
  return any_of(job.model.inputs(), [&](const onnx::Port& input) {
    return is_telling(job.model, input) && !job.constants.contains(input.name);
  });
}

std::string described(const SizeValues& sizes) {
  constexpr size_t kMostShown = 12;
  std::vector<std::string> parts = mapped(sizes, [](const auto& size) {
    return fmt::format("{} = {}", spelled(new_var(size.first)), size.second);
  });
  if (parts.size() > kMostShown) {
    parts.resize(kMostShown);
    parts.emplace_back("...");
  }
  return parts.empty() ? "" : fmt::format("; the call has {}", joined(parts));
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
  if (!signature.ranges().empty()) relate_to_ranges(options);
}

void ModelJob::relate_to_ranges(const CompileOptions& options) {
  SizeSources sources = {
      .given = options.sizes, .tensors = options.constants, .ranges = options.ranges};
  onnx::Binding binding = common_part(*this, signature.fixed());
  if (add_telling_inputs(binding, *this) != nullptr) return;
  // Samples fix the sizes that they show, unless that would take from the ranges.
  const SizeValues stated = signature_of(model, constant_names, sources).fixed();
  const bool keeps_samples =
      stated == signature.fixed() || model.infer(binding).sizing.requirements.empty();
  for (const auto& [name, value] : signature.fixed()) {
    if (!keeps_samples && !stated.contains(name)) binding.sizes.erase(name);
  }
  if (binding.sizes.size() == signature.sizes().size()) return;
  const auto [undetermined, sizing] = model.infer(binding);
  const auto has_range = [&](const Var& size) { return binding.sizes.contains(size->name); };
  for (size_t i = 0; i < sizing.named.size(); ++i) {
    const Var& size = sizing.named[i].var;
    if (!has_range(size) && any_of(variables_of(sizing.in_named(sizing.values[i])), has_range))
      varying_.insert(size->name);
  }
  sources.tensors.insert(options.inputs.begin(), options.inputs.end());
  sources.varying = varying_;
  signature = signature_of(model, constant_names, sources);
  related_ = signature;
  related_->require(filtered(sizing.requirements, [&](const Requirement& requirement) {
    return any_of(variables_of(requirement.margin),
                  [&](const Var& size) { return varying_.contains(size->name); });
  }));
  const SizeValues fixed = signature.fixed();
  is_determined_ = !has_telling_inputs(*this) && all_of(undetermined, [&](const std::string& size) {
    return fixed.contains(size);
  });
}

std::vector<onnx::Port> ModelJob::inputs() const {
  return filtered(model.inputs(),
                  [&](const onnx::Port& port) { return !constants.contains(port.name); });
}

bool ModelJob::is_settled() const {
  return signature.fixed().size() + signature.ranges().size() == signature.sizes().size() &&
         !has_telling_inputs(*this);
}

onnx::Binding ModelJob::binding(std::string_view purpose) const {
  onnx::Binding binding = common_part(*this, signature.fixed());
  const onnx::Port* lacking = add_telling_inputs(binding, *this);
  std::vector<std::string> missing;
  for (const Size& size : signature.sizes()) {
    const std::string& name = size.var->name;
    if (!binding.sizes.contains(name) && !varying_.contains(name)) missing.push_back(name);
  }
  if (lacking != nullptr) {
    fail("{} needs input '{}' of '{}', as a constant or a sample, since {}", purpose, lacking->name,
         model.name(), lacking->shape ? "its value decides a shape" : "its rank is not stated");
  }
  if (missing.empty()) return binding;
  const auto [undetermined, sizing] = model.infer(binding);
  require_none_missing(
      filtered(missing, [&](const std::string& size) { return undetermined.contains(size); }),
      purpose);
  // A call would have these compiled in too.
  for (size_t i = 0; i < sizing.named.size(); ++i) {
    const std::optional<int64_t> value = as_int(sizing.values[i]);
    const std::string& name = sizing.named[i].var->name;
    if (value && contains(missing, name)) binding.sizes[name] = {*value, *value};
  }
  return binding;
}

std::vector<int64_t> ModelJob::sizes_of(std::span<const TensorView> call) const {
  const std::vector<onnx::Port> ports = inputs();
  if (call.size() != ports.size())
    fail("'{}' takes {} inputs, but the call has {}", model.name(), ports.size(), call.size());
  std::vector<TensorView> ranked;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].shape) ranked.push_back(call[i]);
  }
  std::vector<int64_t> values(signature.sizes().size());
  signature.bind(ranked, values);
  return values;
}

onnx::Binding ModelJob::binding(std::span<const TensorView> call) const {
  const std::vector<int64_t> values = sizes_of(call);
  onnx::Binding binding = common_part(*this, signature.named(values));
  if (related_ && !related_->unmet(values)) {
    for (const std::string& size : varying_) binding.sizes.erase(size);
  }
  for (size_t i = 0; const onnx::Port& input : model.inputs()) {
    if (!constants.contains(input.name)) add_input(binding, model, input, call[i++]);
  }
  return binding;
}

program::Program ModelJob::translate(const onnx::Binding& binding,
                                     std::span<const TensorView> call) const {
  const std::vector<int64_t> values = sizes_of(call);
  std::optional<std::string> fault;
  try {
    program::Program graph = model.translate(binding);
    Signature own = signature;
    own.require(graph.sizing()->requirements);
    fault = own.unmet(values);
    if (!fault) return graph;
  } catch (const Error& error) {
    fault = error.what() + described(signature.named(values));
  }
  throw Error((related_ ? related_->unmet(values) : std::nullopt).value_or(*fault));
}

}  // namespace tw
