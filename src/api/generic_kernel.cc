#include "api/generic_kernel.h"

#include <mutex>
#include <set>
#include <utility>

#include "api/generics.h"
#include "api/internals.h"
#include "api/settings.h"
#include "api/signature.h"
#include "front/lang/generics.h"
#include "runtime/device.h"
#include "support/lists.h"

namespace tw {

GenericKernel::GenericKernel(Program program, CompileOptions options)
    : program_(std::move(program)), options_(std::move(options)) {
  description_.name = program_.name();
  append(description_.outputs, program_.outputs());
  std::set<std::string> decided = {""};
  for (const TensorInfo& input : program_.inputs()) {
    if (options_.constants.contains(input.name)) continue;
    const bool decides_type = decided.insert(input.generic).second;
    const bool decides_rank = input.rank < 0 && decided.emplace(lang::kLeading).second;
    if (decides_type || decides_rank) deciding_.push_back(description_.inputs.size());
    description_.inputs.push_back(input);
  }
  description_.is_generic = true;
  description_.takes_strides = runs_strided(resolve_settings(options_).machine);
  check_options();

  for (auto* views : {&options_.constants, &options_.inputs}) {
    for (auto& [name, view] : *views) view = tensors_.emplace_back(copy_to_host(view)).view();
  }
  options_.types.clear();
  options_.leading_axes.reset();
  options_.interrupted = nullptr;
  options_.cluster = nullptr;
}

void GenericKernel::check_options() const {
  const WrittenKernel& written = *Internals::written_of(program_);
  const lang::KernelSyntax& syntax = written.syntax();
  const auto is_shown = [&](const auto& test) { return any_of(description_.inputs, test); };
  for (const lang::TypeDeclaration& open : syntax.open_types) {
    if (!open.fallback &&
        !is_shown([&](const auto& input) { return input.generic == open.name.text; }))
      fail("type {} of '{}' is missing: give it, since no call's input shows it", open.name.text,
           description_.name);
  }
  if (has_leading_axes(syntax) && !is_shown([](const auto& input) { return input.rank < 0; }))
    fail("the number of leading axes of '{}' is missing: give it, since no call's input shows it",
         description_.name);

  const std::set<std::string> names = names_declared(syntax);
  const auto require_names = [&](const auto& option, std::string_view kind) {
    for (const auto& [name, value] : option) {
      if (names.contains(name)) continue;
      fail("'{}' has no {} named '{}'{}", description_.name, kind, name,
           kind == "size" && has_leading_axes(syntax)
               ? "; leading axes have sizes once their number is given"
               : "");
    }
  };
  require_names(options_.sizes, "size");
  require_names(options_.ranges, "size");
  require_names(options_.constants, "input");
  require_names(options_.inputs, "input");
}

const Kernel* GenericKernel::find(std::span<const TensorView> inputs) const {
  for (const Instance* own = newest_.load(); own != nullptr; own = own->earlier) {
    const std::span<const TensorInfo> infos = own->kernel.inputs();
    if (all_of(deciding_, [&](size_t i) {
          return infos[i].dtype == inputs[i].dtype && infos[i].rank == std::ssize(inputs[i].shape);
        }))
      return &own->kernel;
  }
  return nullptr;
}

Kernel GenericKernel::compiled(const Program& program, std::string_view purpose) const {
  return compile(Internals::settled(program, purpose), options_);
}

const Kernel* GenericKernel::instance_for(std::span<const TensorView> inputs,
                                          bool may_compile) const {
  if (inputs.size() != description_.inputs.size())
    refuse_count(description_.name, "takes", "input", description_.inputs, inputs.size());
  const Kernel* kernel = find(inputs);
  if (kernel == nullptr) {
    if (!may_compile) return nullptr;
    const CompilerSection section;
    const std::scoped_lock lock(compiling_);
    kernel = find(inputs);
    if (kernel == nullptr) {
      std::map<std::string, TensorView> named;
      for (const size_t i : deciding_) named[description_.inputs[i].name] = inputs[i];
      Kernel made = compiled(program_.specialize({}, named), "a call");
      // A call that no instance takes must not add one.
      Internals::unwrap(made).output_shapes({inputs});
      newest_ = &instances_.emplace_back(Instance{std::move(made), newest_});
      kernel = &instances_.back().kernel;
    }
  }
  if (latest_ != kernel) latest_ = kernel;
  return kernel;
}

tilewright_state* GenericKernel::new_state() const {
  fail("'{}' keeps no state", description_.name);
}

std::vector<Shape> GenericKernel::output_shapes(const KernelCall& call) const {
  return Internals::unwrap(*instance_for(call.inputs, true)).output_shapes(call);
}

int64_t GenericKernel::scratch_bytes(const KernelCall& call) const {
  return Internals::unwrap(*instance_for(call.inputs, true)).scratch_bytes(call);
}

void GenericKernel::run(const KernelCall& call) const {
  Internals::unwrap(*instance_for(call.inputs, true)).run(call);
}

std::string GenericKernel::source(std::string_view stage) const {
  if (const Kernel* latest = latest_) return latest->source(stage);
  return compiled(program_, fmt::format("the stage '{}'", stage)).source(stage);
}

std::filesystem::path GenericKernel::export_to(const std::filesystem::path& path) const {
  return compiled(program_, "exporting").export_to(path);
}

}  // namespace tw
