#include "model/trial_run.h"

#include <numeric>

#include "ir/evaluate.h"
#include "support/lists.h"
#include "support/random.h"
#include "tune/timing.h"

namespace tw {
namespace {

int64_t value_of(const Size& size, const Plan& plan,
                 const std::map<std::string, TensorView>& samples) {
  for (const Param& param : plan.params) {
    const auto sample = samples.find(param.buffer->name);
    if (param.role == ParamRole::output || sample == samples.end()) continue;
    for (size_t axis = 0; axis < param.buffer->shape.size(); ++axis) {
      if (size.var.same_as(param.buffer->shape[axis])) return sample->second.shape[axis];
    }
  }
  return std::midpoint(size.hi, size.lo);
}

}  // namespace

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

TrialRun::TrialRun(const Plan& plan, const std::map<std::string, TensorView>& samples,
                   Device device)
    : device_(device) {
  sizes_ = mapped(plan.sizes, [&](const Size& size) { return value_of(size, plan, samples); });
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
