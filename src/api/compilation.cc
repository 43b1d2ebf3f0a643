#include "api/compilation.h"

#include <cstring>
#include <utility>

#include "api/internals.h"
#include "api/tuned_machine.h"
#include "front/lang/text_source.h"
#include "front/lang/written_kernel.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "runtime/device.h"
#include "support/lists.h"
#include "support/words.h"

namespace tw {
namespace {

std::set<std::string> names_of_constants(const CompileOptions& options, const Presets& presets) {
  std::set<std::string> names = presets.constants;
  for (const auto& [name, tensor] : options.constants) names.insert(name);
  for (const auto& [name, tensor] : options.inputs) {
    if (names.contains(name)) fail("'{}' is given both as a constant and as a sample input", name);
  }
  return names;
}

SizeSources size_sources(const CompileOptions& options, const Presets& presets,
                         const std::map<std::string, TensorView>& samples) {
  SizeSources sources{presets.sizes, options.sizes, options.constants, presets.ranges,
                      options.ranges};
  sources.tensors.insert(samples.begin(), samples.end());
  return sources;
}

void bind_input(Binding& binding, const Port& input, const TensorView& tensor) {
  if (!input.shape) binding.shapes[input.name] = {tensor.shape.begin(), tensor.shape.end()};
  if (input.decides_shapes) binding.constants[input.name] = copy_to_host(tensor);
}

std::string naming_the_sizes(const std::string& message, const SizeValues& sizes) {
  constexpr size_t kMostShown = 12;
  if (sizes.empty()) return message;
  const auto parts = mapped(sizes, [](const auto& size) {
    return fmt::format("{} = {}", spelled(new_var(size.first)), size.second);
  });
  return fmt::format("{}; the call has {}", message, abridged(parts, kMostShown));
}

}  // namespace

Compilation::Compilation(const Program& program, const CompileOptions& options,
                         const Presets& presets)
    : Compilation(program, options, presets, resolve_settings(options, presets)) {
  if (!wants_tuning(options)) settings_ = for_tuned_machine(*this, settings_);
  for (Settings& other : settings_.others) other = for_tuned_machine(*this, other);
}

Compilation::Compilation(const Program& program, const CompileOptions& options,
                         const Presets& presets, Settings settings)
    : source_(Internals::source_of(program)),
      written_(Internals::written_of(program)),
      ports_(source_->interface(), options),
      interface_(ports_.apply(source_->interface())),
      settings_(std::move(settings)),
      constant_names_(names_of_constants(options, presets)),
      signature_(interface_, constant_names_, size_sources(options, presets, options.inputs)) {
  for (const auto& [name, tensor] : options.constants) constants_[name] = copy_to_host(tensor);
  for (const Port& input : interface_.inputs) {
    if (!is_telling(input)) continue;
    has_telling_inputs_ = true;
    if (const auto sample = options.inputs.find(input.name); sample != options.inputs.end())
      telling_samples_[input.name] = copy_to_host(sample->second);
  }
  if (!interface_.is_kernel && !signature_.ranges().empty()) relate_to_ranges(options, presets);
  if (interface_.is_kernel && !is_settled())
    device_constants_ = std::make_shared<DeviceConstants>();
  if (has_state()) check_state();
}

void Compilation::check_state() const {
  if (settings_.machine.interpreted) fail("the interpreter cannot keep a model's state");
  for (const Port& input : interface_.inputs) {
    if (!is_telling(input)) continue;
    fail("a state needs input '{}' of '{}' as a constant, since {}", input.name, interface_.name,
         input.shape ? "its value decides a shape" : "its rank is not stated");
  }
  binding("a state");
}

void Compilation::relate_to_ranges(const CompileOptions& options, const Presets& presets) {
  const auto lacks_sample = [&](const Port& input) {
    return is_telling(input) && !telling_samples_.contains(input.name);
  };
  if (any_of(interface_.inputs, lacks_sample)) return;
  Binding binding = partial_binding();
  // Samples fix the sizes that they show, unless that would take from the ranges.
  const SizeValues stated =
      Signature(interface_, constant_names_, size_sources(options, presets, {})).fixed();
  const bool keeps_samples =
      stated == signature_.fixed() || source_->infer(binding).sizing.requirements.empty();
  for (const auto& [name, value] : signature_.fixed()) {
    if (!keeps_samples && !stated.contains(name)) binding.sizes.erase(name);
  }
  if (binding.sizes.size() == signature_.sizes().size()) return;
  const auto [undetermined, sizing] = source_->infer(binding);
  const auto has_range = [&](const Var& size) { return binding.sizes.contains(size->name); };
  for (size_t i = 0; i < sizing.named.size(); ++i) {
    const Var& size = sizing.named[i].var;
    if (!has_range(size) && any_of(variables_of(sizing.in_named(sizing.values[i])), has_range))
      varying_.insert(size->name);
  }
  SizeSources sources = size_sources(options, presets, options.inputs);
  sources.varying = varying_;
  signature_ = Signature(interface_, constant_names_, sources);
  related_ = signature_;
  related_->require(filtered(sizing.requirements, [&](const Requirement& requirement) {
    return any_of(variables_of(requirement.margin),
                  [&](const Var& size) { return varying_.contains(size->name); });
  }));
  const SizeValues fixed = signature_.fixed();
  is_determined_ = !has_telling_inputs_ && all_of(undetermined, [&](const std::string& size) {
    return fixed.contains(size);
  });
}

Compilation Compilation::under(Settings settings) const {
  Compilation other = *this;
  other.settings_ = std::move(settings);
  return other;
}

ProtectedFiles Compilation::protected_files() const {
  ProtectedFiles files = interface_.files;
  files.add(settings_.database.path(), "the tuning database");
  return files;
}

void Compilation::fill_constants(const std::map<std::string, Tensor>& tensors) {
  for (const std::string& name : constant_names_) constants_.emplace(name, tensors.at(name));
}

void Compilation::require_constants() const {
  for (const std::string& name : constant_names_) {
    if (!constants_.contains(name)) fail("the constant '{}' needs a value", name);
  }
}

bool Compilation::is_telling(const Port& input) const {
  return (!input.shape || input.decides_shapes) && !constant_names_.contains(input.name);
}

bool Compilation::is_settled() const {
  const size_t given = signature_.fixed().size() + signature_.ranges().size();
  return has_state() || (given == signature_.sizes().size() && !has_telling_inputs_);
}

SizeValues Compilation::known_sizes() const {
  SizeValues sizes = signature_.fixed();
  const SizeRanges ranges = signature_.ranges();
  for (const auto& [name, value] : interface_.defaults) {
    if (!ranges.contains(name)) sizes.emplace(name, value);
  }
  return sizes;
}

Binding Compilation::binding_of_sizes(const SizeValues& sizes) const {
  Binding binding = {.sizes = signature_.ranges(), .constants = constants_};
  for (const auto& [name, value] : sizes) binding.sizes[name] = Interval::point(value);
  for (const std::string& name : constant_names_) binding.constants.try_emplace(name);
  return binding;
}

Binding Compilation::partial_binding() const {
  Binding binding = binding_of_sizes(known_sizes());
  for (const Port& input : interface_.inputs) {
    if (const auto sample = telling_samples_.find(input.name); sample != telling_samples_.end())
      bind_input(binding, input, sample->second.view());
  }
  return binding;
}

Binding Compilation::binding(std::string_view purpose) const {
  for (const Port& input : interface_.inputs) {
    if (!is_telling(input) || telling_samples_.contains(input.name)) continue;
    fail("{} needs input '{}' of '{}', as a constant or a sample, since {}", purpose, input.name,
         interface_.name, input.shape ? "its value decides a shape" : "its rank is not stated");
  }
  Binding binding = partial_binding();
  std::vector<std::string> lacking;
  for (const Size& size : signature_.sizes()) {
    const std::string& name = size.var->name;
    if (!binding.sizes.contains(name) && !varying_.contains(name)) lacking.push_back(name);
  }
  if (lacking.empty()) return binding;
  const Inference inferred = source_->infer(binding);
  const std::vector<std::string> missing = filtered(
      lacking, [&](const std::string& size) { return inferred.undetermined.contains(size); });
  if (!missing.empty()) {
    fail(
        "{} needs every size of '{}', but {} {} missing: give sizes, ranges or sample inputs "
        "(--size or --in)",
        purpose, interface_.name, joined(missing), missing.size() == 1 ? "is" : "are");
  }
  // A call would have these compiled in too.
  for (size_t i = 0; i < inferred.sizing.named.size(); ++i) {
    const std::optional<int64_t> value = as_int(inferred.sizing.values[i]);
    const std::string& name = inferred.sizing.named[i].var->name;
    if (value && contains(lacking, name)) binding.sizes[name] = Interval::point(*value);
  }
  return binding;
}

void Compilation::keep_compiled_in(std::span<int64_t> values) const {
  if (related_ && !related_->unmet(values)) {
    for (const std::string& size : varying_) values[signature_.find_size(size)] = Signature::kOpen;
  }
  signature_.forget_ranged(values);
}

Binding Compilation::binding(std::span<const int64_t> compiled_in,
                             std::span<const TensorView> inputs) const {
  Binding binding = binding_of_sizes(signature_.named(compiled_in));
  for (size_t i = 0; const Port& input : interface_.inputs) {
    if (!constant_names_.contains(input.name)) bind_input(binding, input, inputs[i++]);
  }
  return binding;
}

std::vector<int64_t> Compilation::key_of(const Binding& binding) const {
  std::vector<int64_t> key = mapped(signature_.sizes(), [&](const Size& size) {
    const auto bound = binding.sizes.find(size.var->name);
    const bool is_fixed = bound != binding.sizes.end() && bound->second.is_point();
    return is_fixed ? bound->second.lo : Signature::kOpen;
  });
  for (const auto& [name, shape] : binding.shapes) {
    key.push_back(std::ssize(shape));
    append(key, shape);
  }
  for (const auto& [name, tensor] : binding.constants) {
    if (constant_names_.contains(name)) continue;
    append(key, tensor.shape());
    std::vector<int64_t> words(tensor.bytes() / sizeof(int64_t) + 1);
    if (tensor.bytes() > 0) std::memcpy(words.data(), tensor.data(), tensor.bytes());
    append(key, words);
  }
  return key;
}

program::Program Compilation::instantiate(const Binding& binding) const {
  return ports_.apply(source_->instantiate(binding));
}

program::Program Compilation::instantiate(const Binding& binding,
                                          std::span<const int64_t> values) const {
  if (interface_.is_kernel) {
    // It requires only that its outputs can exist. Any other fault points into its text.
    signature_.output_shapes(values);
    return instantiate(binding);
  }
  std::optional<std::string> fault;
  try {
    program::Program program = instantiate(binding);
    Signature own = signature_;
    own.require(program.sizing->requirements);
    fault = own.unmet(values);
    if (!fault) return program;
  } catch (const Error& error) {
    fault = naming_the_sizes(error.what(), signature_.named(values));
  }
  throw Error((related_ ? related_->unmet(values) : std::nullopt).value_or(*fault));
}

Blueprint Compilation::blueprint(program::Program program) const {
  return blueprint(std::move(program), interface_.is_kernel ? program::GraphPins()
                                                            : settings_.database.graph_decisions(
                                                                  settings_.machine.target));
}

Blueprint Compilation::blueprint(program::Program program, const program::GraphPins& pins) const {
  Blueprint made = make_blueprint(std::move(program), settings_.machine.target,
                                  settings_.arithmetic, settings_.database.warner(), pins);
  made.plan.most_threads = settings_.machine.most_threads;
  return made;
}

Compilation Compilation::reordered(const lang::AxisOrders& orders) const {
  Compilation other = *this;
  if (!orders.empty()) other.source_ = text_source(WrittenKernel(*written_).source(orders));
  return other;
}

void Compilation::release() {
  if (!settings_.others.empty()) return;
  written_.reset();
  source_.reset();
  constants_.clear();
  device_constants_.reset();
}

}  // namespace tw
