#include "tune/trial_run.h"

#include "ir/evaluate.h"
#include "support/lists.h"
#include "support/random.h"
#include "tune/timing.h"

namespace tw {

SizeValues sizes_shown(const std::vector<Param>& params,
                       const std::map<std::string, TensorView>& samples) {
  SizeValues sizes;
  for (const auto& [buffer, role] : params) {
    const auto sample = samples.find(buffer->name);
    if (role == ParamRole::output || sample == samples.end()) continue;
    for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
      const auto* size = buffer->shape[axis].as<Variable>();
      if (size != nullptr) sizes.emplace(size->name, sample->second.shape[axis]);
    }
  }
  return sizes;
}

Tensor trial_input(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  Random random(0);
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.set(i, is_float(dtype) ? 2 * random.real() - 1 : 0);
  return tensor;
}

std::vector<double> kernel_seconds(const Blueprint& blueprint, const LoadedPlan& plan,
                                   LoadedPlan::Call call) {
  std::vector<double> steps(blueprint.plan.steps.size());
  call.step_seconds = steps;
  plan.run(call);
  std::vector<double> kernels(blueprint.kernels.size());
  for (size_t i = 0; i < steps.size(); ++i) kernels[blueprint.kernel_of_step[i]] += steps[i];
  return kernels;
}

TrialRun::TrialRun(const Blueprint& blueprint, const std::map<std::string, TensorView>& samples,
                   Device device)
    : device_(device) {
  const Plan& plan = blueprint.plan;
  sizes_ = blueprint.sizing->example(sizes_shown(plan.params, samples), 0.5);
  for (const Param& param : plan.params) {
    const Buffer& buffer = param.buffer;
    const Shape shape = mapped(buffer->shape, [&](const Expr& extent) {
      return evaluate_extent(extent, plan.sizes, sizes_);
    });
    const auto sample = samples.find(buffer->name);
    if (param.role == ParamRole::output) {
      outputs_.push_back(tensors_.emplace_back(buffer->dtype, shape).view());
    } else if (sample != samples.end()) {
      inputs_.push_back(sample->second);
    } else {
      inputs_.push_back(tensors_.emplace_back(trial_input(buffer->dtype, shape)).view());
    }
  }
}

}  // namespace tw
