#include "api/compiled_kernel.h"

#include <algorithm>
#include <utility>

#include "export/export.h"
#include "runtime/core/state.h"
#include "support/small_buffer.h"

namespace tw {
namespace {

constexpr size_t kMostKernelBuilds = 64;
/// Each has a packed copy of the weights.
constexpr size_t kMostModelBuilds = 8;

using CallValues = SmallBuffer<int64_t, kUsualSizes>;

}  // namespace

CompiledKernel::CompiledKernel(Compilation compilation, std::unique_ptr<Build> first,
                               std::optional<Tuning> tuning)
    : compilation_(std::move(compilation)),
      recent_(compilation_.interface().is_kernel ? kMostKernelBuilds : kMostModelBuilds) {
  state_functions_ = {tw_state_length, tw_state_rewind,  tw_state_copy,
                      tw_state_reset,  tw_state_destroy, tw_error};
  compilation_.require_constants();
  const Signature& signature = compilation_.signature();
  // A schedule by hand is code for every value of the sizes that it leaves open.
  serves_all_ = compilation_.is_settled() ||
                (first != nullptr && first->choice().by_hand &&
                 compilation_.partial_binding().sizes.size() < signature.sizes().size());
  const bool has_usual = serves_all_ || compilation_.is_determined();
  if (first == nullptr && has_usual) {
    program::Program program = compilation_.instantiate(compilation_.binding("compiling"));
    // Each weight can then be freed as soon as it has been folded or packed.
    if (serves_all_) compilation_.release();
    first = std::make_unique<Build>(compilation_, compilation_.blueprint(std::move(program)));
  }
  description_ = (serves_all_ ? first->signature() : signature).description(std::move(tuning));
  description_.compiles_for_shapes = !serves_all_ && !compilation_.interface().is_kernel;
  if (first == nullptr) {
    // An error in a kernel's text should not wait for the first call.
    if (compilation_.interface().is_kernel) compilation_.blueprint(compilation_.partial_binding());
    return;
  }
  first->prepare();
  SharedBuild build = std::move(first);
  if (has_usual) usual_ = build;
  if (serves_all_) {
    compilation_.release();  // The build has all that it still needs.
    return;
  }
  usual_key_ = compilation_.key_of(compilation_.binding("compiling"));
  recent_.get(usual_key_, [&] { return std::move(build); });
}

bool CompiledKernel::is_usual(std::span<const int64_t> values) const {
  if (serves_all_) return true;
  const auto fits = [](int64_t own, int64_t value) {
    return own == Signature::kOpen || own == value;
  };
  return usual_ != nullptr && std::ranges::equal(usual_key_, values, fits) &&
         !usual_->signature().unmet(values);
}

SharedBuild CompiledKernel::prepared(const program::Program& program) const {
  auto build = std::make_shared<Build>(compilation_, compilation_.blueprint(program));
  build->prepare();
  return build;
}

SharedBuild CompiledKernel::build_for(std::span<const TensorView> inputs,
                                      std::span<const int64_t> values) const {
  CallValues kept(values.size());
  std::ranges::copy(values, kept.span().begin());
  compilation_.keep_compiled_in(kept.span());
  const auto binding = [&] { return compilation_.binding(kept.span(), inputs); };
  const auto make = [&] { return prepared(compilation_.instantiate(binding(), values)); };
  // Where the sizes are the whole key, finding a build allocates nothing.
  return compilation_.has_telling_inputs() ? recent_.get(compilation_.key_of(binding()), make)
                                           : recent_.get(kept.span(), make);
}

tilewright_state* CompiledKernel::new_state() const {
  if (!compilation_.has_state())
    fail("'{}' keeps no state; compile it with the option 'state'", description_.name);
  compilation_.settings().machine.require_present();
  return usual_->plan().new_state().release();
}

std::vector<Shape> CompiledKernel::output_shapes(const KernelCall& call) const {
  CallValues values(signature().sizes().size());
  signature().bind(call, values.span());
  // A kernel states them, so nothing has to be compiled.
  if (compilation_.interface().is_kernel) return signature().output_shapes(values.span());
  if (is_usual(values.span())) return usual_->signature().output_shapes(values.span());
  return build_for(call.inputs, values.span())->signature().output_shapes(values.span());
}

int64_t CompiledKernel::scratch_bytes(const KernelCall& call) const {
  CallValues values(signature().sizes().size());
  signature().bind(call, values.span());
  return (is_usual(values.span()) ? usual_ : build_for(call.inputs, values.span()))
      ->scratch_bytes(values.span());
}

void CompiledKernel::dispatch(const KernelCall& call,
                              FunctionRef<void(const Build&, const LoadedPlan::Call&)> use) const {
  const Machine& machine = compilation_.settings().machine;
  machine.require_present();
  if (call.stream != nullptr && machine.device.kind != Device::Kind::cuda) {
    fail("only a kernel for CUDA takes a stream");
  }
  CallValues values(signature().sizes().size());
  signature().bind(call, values.span());
  const SharedBuild other =
      is_usual(values.span()) ? nullptr : build_for(call.inputs, values.span());
  const Build& build = other != nullptr ? *other : *usual_;
  build.check(call, values.span(), [&](const LoadedPlan::Call& checked) { use(build, checked); });
}

void CompiledKernel::run(const KernelCall& call) const {
  dispatch(call, [](const Build& build, const LoadedPlan::Call& checked) { build.run(checked); });
}

std::string CompiledKernel::source(std::string_view stage) const {
  const SharedBuild build = serves_all_ ? usual_ : recent_.latest();
  return build != nullptr ? build->source(stage) : source_before_a_call(compilation_, stage);
}

std::filesystem::path CompiledKernel::export_to(const std::filesystem::path& path) const {
  compilation_.settings().machine.require_native("exported");
  SharedBuild build = usual_;
  if (build == nullptr) {
    const Binding binding = compilation_.binding("exporting");
    for (const auto& [name, tensor] : binding.constants) {
      if (compilation_.constants().contains(name)) continue;
      fail("exporting needs input '{}' of '{}' as a constant, since its value decides a shape",
           name, description_.name);
    }
    build = recent_.get(compilation_.key_of(binding),
                        [&] { return prepared(compilation_.instantiate(binding)); });
  }
  return export_plan(build->plan(), path, compilation_.protected_files());
}

}  // namespace tw
