#include "tune/trial_run.h"

#include "ir/evaluate.h"
#include "support/lists.h"
#include "support/random.h"
#include "tune/race.h"
#include "tune/task.h"
#include "tune/timing.h"

namespace tw {

Tensor trial_input(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  Random random(0);
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.set(i, is_float(dtype) ? 2 * random.real() - 1 : 0);
  return tensor;
}

Seconds step_seconds(const LoadedPlan& plan, PlanCall call) {
  Seconds steps(plan.plan().steps.size());
  call.step_seconds = steps;
  plan.run(call);
  return steps;
}

Seconds by_kernel(const Blueprint& blueprint, const Seconds& steps) {
  Seconds kernels(blueprint.kernels.size());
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
      return is_found(plan, extent) ? 0 : evaluate_extent(extent, plan.sizes, sizes_);
    });
    const auto sample = samples.find(buffer->name);
    if (param.role == ParamRole::output) {
      outputs_.push_back(tensors_.emplace_back(buffer->dtype, shape).view());
    } else if (sample != samples.end() && param.role == ParamRole::inout) {
      inputs_.push_back(tensors_.emplace_back(copy_to_host(sample->second)).view());
    } else if (sample != samples.end()) {
      inputs_.push_back(sample->second);
    } else {
      inputs_.push_back(tensors_.emplace_back(trial_input(buffer->dtype, shape)).view());
    }
  }
}

std::vector<Seconds> TrialRun::time(const std::vector<Plan>& versions, Timed timed,
                                    FunctionRef<bool(int)> is_over) const {
  constexpr int kMostRounds = 200;
  std::deque<LoadedPlan> plans;
  for (const Plan& version : versions) plans.emplace_back(version);
  const auto states = mapped(plans, [](const LoadedPlan& plan) {
    return plan.plan().state.empty() ? StateHandle(nullptr, nullptr) : plan.new_state();
  });
  const LoadedPlan* warm = nullptr;
  Tensor latest;
  const OutputAllocator allocate = [&](size_t output, std::span<const int64_t> shape) {
    return (latest = Tensor(outputs_[output].dtype, {shape.begin(), shape.end()})).view();
  };
  const auto take_turn = [&](size_t i) -> Seconds {
    // With one seed, all versions find the same sizes.
    const PlanCall call = {.inputs = inputs_,
                           .outputs = outputs_,
                           .sizes = sizes_,
                           .device = device_,
                           .state = states[i].get(),
                           .is_trial = true,
                           .seed = 0,
                           .allocate = &allocate};
    // The first call after another plan's finds its activations out of cache.
    if (std::exchange(warm, &plans[i]) != &plans[i]) plans[i].run(call);
    if (timed == Timed::steps) return step_seconds(plans[i], call);
    return {time_call({}, [&] { plans[i].run(call); })};
  };
  const auto samples = race<Seconds>(plans.size(), take_turn, [&](int rounds, double) {
    return (!is_over(rounds) || rounds == 0) && rounds < kMostRounds;
  });
  return mapped(samples, [](const std::vector<Seconds>& rounds) {
    Seconds medians(rounds[0].size());
    for (size_t i = 0; i < medians.size(); ++i)
      medians[i] = median(mapped(rounds, [&](const Seconds& round) { return round[i]; }));
    return medians;
  });
}

}  // namespace tw
