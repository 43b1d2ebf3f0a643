#include "api/variant.h"

#include "interp/interpret.h"
#include "ir/evaluate.h"
#include "ir/print.h"
#include "lower/lower.h"
#include "support/lists.h"
#include "support/small_buffer.h"

namespace tw {

Variant::Variant(const Job& job, const Schedule& schedule, SizeValues sizes)
    : schedule_(schedule), sizes_(std::move(sizes)) {
  const Func& func = schedule.func();
  std::vector<void*> addresses;
  for (const Param& param : func.params) {
    const Tensor* constant =
        param.role == ParamRole::constant ? &job.constants.at(param.buffer->name) : nullptr;
    if (param.role != ParamRole::output) constants_.push_back(constant);
    addresses.push_back(constant != nullptr ? constant->data() : nullptr);
  }

  const auto names = mapped(job.signature.sizes(), [](const Size& size) { return size.var->name; });
  for (const Size& size : func.sizes) {
    open_.push_back(std::find(names.begin(), names.end(), size.var->name) - names.begin());
  }
  if (!open_.empty()) plain_ = job.plain(sizes_).func();

  const Target& target = job.machine.target;
  if (job.machine.interpreted) {
    interpreted_ = place_buffers(func);
    return;
  }
  Module module = lower(func, target);
  if (target.gpu) {
    std::vector<const Tensor*> constants = constants_;
    constants.resize(func.params.size());
    on_devices_ = std::make_unique<DeviceRunner>(std::move(module), target, std::move(constants),
                                                 job.device_constants);
  } else if (job.machine.obstacle.empty()) {
    executable_ =
        std::make_unique<Executable>(emit_object(module, target), target.threads, addresses);
  }
}

void Variant::check_open_sizes(std::span<const int64_t> open) const {
  const Func& func = schedule_.func();
  for (size_t i = 0; i < open.size(); ++i) {
    const Size& size = func.sizes[i];
    if (open[i] < size.lo || open[i] > size.hi) {
      fail("size {} of '{}' is {} in this call, but must be from {} to {}", size.var->name,
           func.name, open[i], size.lo, size.hi);
    }
  }
  for (const Temp& temp : plain_.temps) {
    const Buffer& buffer = temp.buffer;
    SmallBuffer<int64_t> shape(buffer->shape.size());
    for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
      shape[axis] = evaluate_extent(buffer->shape[axis], plain_.sizes, open);
      if (shape[axis] < 0 || shape[axis] > kMaxExtent) {
        fail("axis {} of '{}' would have the {} extent {} = {} in this call", axis, buffer->name,
             shape[axis] < 0 ? "negative" : "too large", to_string(buffer->shape[axis]),
             shape[axis]);
      }
    }
    byte_size(buffer->dtype, shape.span());  // It refuses a product that overflows.
  }
}

void Variant::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                  std::span<const int64_t> values, Device device, void* stream) const {
  SmallBuffer<int64_t> open(open_.size());
  for (size_t i = 0; i < open_.size(); ++i) open[i] = values[open_[i]];
  if (!open_.empty()) check_open_sizes(open.span());

  const auto each_param = [&](const auto& take) {
    size_t position = 0;
    const TensorView* input = inputs.data();
    for (const Tensor* constant : constants_) {
      take(position++, constant != nullptr ? constant->view() : *input++);
    }
    for (const TensorView& output : outputs) take(position++, output);
  };
  const size_t count = constants_.size() + outputs.size();
  if (executable_ != nullptr) {
    SmallBuffer<void*> addresses(count);
    each_param([&](size_t i, const TensorView& tensor) { addresses[i] = tensor.data; });
    executable_->run(addresses.span(), open.span());
    return;
  }
  SmallBuffer<TensorView> tensors(count);
  each_param([&](size_t i, const TensorView& tensor) { tensors[i] = tensor; });
  if (on_devices_ != nullptr) {
    on_devices_->run(device, tensors.span(), open.span(), stream);
  } else {
    interpret(interpreted_, tensors.span(), open.span());
  }
}

}  // namespace tw
