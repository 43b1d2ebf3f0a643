#include "tilewright/kernel.h"

#include "api/kernel_impl.h"
#include "api/strided_call.h"
#include "runtime/safe_points.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

bool has_found_extent(const Shape& shape) { return contains(shape, kFoundExtent); }

std::vector<Shape> shapes_by_running(const Kernel& kernel, std::span<const TensorView> inputs,
                                     State* state) {
  std::vector<Tensor> outputs(kernel.outputs().size());
  const auto allocate = [&](size_t output, std::span<const int64_t> shape) {
    return (outputs[output] = Tensor(kernel.outputs()[output].dtype, {shape.begin(), shape.end()}))
        .view();
  };
  kernel.run(inputs, allocate, {.state = state});
  return mapped(outputs, [](const Tensor& output) { return output.shape(); });
}

}  // namespace

const std::string& Kernel::name() const { return impl_->description().name; }
std::span<const TensorInfo> Kernel::inputs() const { return impl_->description().inputs; }
std::span<const TensorInfo> Kernel::outputs() const { return impl_->description().outputs; }
const std::optional<Tuning>& Kernel::tuning() const { return impl_->description().tuning; }

Kernel Kernel::instance(std::span<const TensorView> inputs) const {
  const Kernel* own = impl_->instance_for(inputs, true);
  return own != nullptr ? *own : *this;
}

std::vector<Shape> Kernel::output_shapes(std::span<const TensorView> inputs) const {
  const std::vector<Shape> shapes = impl_->output_shapes({inputs});
  return any_of(shapes, has_found_extent) ? shapes_by_running(*this, inputs, nullptr) : shapes;
}

int64_t Kernel::scratch_bytes(std::span<const TensorView> inputs) const {
  return impl_->scratch_bytes({inputs});
}

void Kernel::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                 void* stream) const {
  impl_->run({inputs, outputs, stream});
}

void Kernel::run(std::span<const TensorView> inputs, const OutputAllocator& allocate,
                 const RunOptions& options) const {
  KernelCall call = {inputs,         {},
                     options.stream, options.state != nullptr ? handle_of(*options.state) : nullptr,
                     options.seed,   &allocate};
  const std::vector<Shape> shapes = impl_->output_shapes(call);
  std::vector<TensorView> outputs(shapes.size(), kToCome);
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!has_found_extent(shapes[i])) outputs[i] = allocate(i, shapes[i]);
  }
  call.outputs = outputs;
  impl_->run(call);
}

void Kernel::run_strided(std::span<const StridedView> inputs, std::span<const StridedView> outputs,
                         const RunOptions& options) const {
  std::vector<TensorView> views;
  std::vector<Strides> strides;
  for (const std::span<const StridedView> tensors : {inputs, outputs}) {
    for (const StridedView& tensor : tensors) {
      views.push_back(tensor.view);
      strides.push_back(tensor.strides);
    }
  }
  const KernelCall call = {
      std::span(views).first(inputs.size()), std::span(views).last(outputs.size()), options.stream,
      options.state != nullptr ? handle_of(*options.state) : nullptr, options.seed};
  run_with_strides(*instance(call.inputs).impl_, call, strides);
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
  std::vector<Shape> shapes = impl_->output_shapes({.inputs = inputs, .state = handle_of(state)});
  if (!any_of(shapes, has_found_extent)) return shapes;
  State spare = state.copy();
  return shapes_by_running(*this, inputs, &spare);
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
