#include "tilewright/kernel.h"

#include "api/kernel_impl.h"
#include "runtime/safe_points.h"
#include "support/error.h"

namespace tw {

const std::string& Kernel::name() const { return impl_->description().name; }
std::span<const TensorInfo> Kernel::inputs() const { return impl_->description().inputs; }
std::span<const TensorInfo> Kernel::outputs() const { return impl_->description().outputs; }
const std::optional<Tuning>& Kernel::tuning() const { return impl_->description().tuning; }

std::vector<Shape> Kernel::output_shapes(std::span<const TensorView> inputs) const {
  return impl_->output_shapes({inputs});
}

int64_t Kernel::scratch_bytes(std::span<const TensorView> inputs) const {
  return impl_->scratch_bytes({inputs});
}

void Kernel::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                 void* stream) const {
  impl_->run({inputs, outputs, stream});
}

State Kernel::new_state() const { return {impl_, impl_->new_state()}; }

tilewright_state* Kernel::handle_of(const State& state) const {
  tilewright_state* handle = state.handle();
  if (state.kernel_ == impl_) return handle;
  fail("the state belongs to another model, '{}'; make one with new_state() of this one",
       state.kernel_->description().name);
}

std::vector<Shape> Kernel::output_shapes(std::span<const TensorView> inputs,
                                         const State& state) const {
  return impl_->output_shapes({.inputs = inputs, .state = handle_of(state)});
}

int64_t Kernel::scratch_bytes(std::span<const TensorView> inputs, const State& state) const {
  return impl_->scratch_bytes({.inputs = inputs, .state = handle_of(state)});
}

void Kernel::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                 State& state) const {
  impl_->run({inputs, outputs, nullptr, handle_of(state)});
}

std::string Kernel::source(std::string_view stage) const {
  const CompilerSection section;
  return impl_->source(stage);
}

std::filesystem::path Kernel::export_to(const std::filesystem::path& path) const {
  const CompilerSection section;
  return impl_->export_to(path);
}

}  // namespace tw
