#include "report/profile.h"

#include "api/stages.h"
#include "ir/evaluate.h"
#include "support/lists.h"
#include "tune/timing.h"
#include "tune/trial_run.h"

namespace tw {
namespace {

Work work_of_step(const Blueprint& blueprint, size_t step, std::span<const int64_t> sizes) {
  const KernelSpec& spec = blueprint.kernels[blueprint.kernel_of_step[step]];
  auto open = blueprint.plan.steps[step].sizes.begin();
  SizeValues values;
  for (const Size& size : spec.source.signature().sizes) {
    const Interval range = spec.sizes.at(size.var->name);
    values[size.var->name] =
        range.is_point() ? range.lo : evaluate_extent(*open++, blueprint.plan.sizes, sizes);
  }
  return count_work(spec.source.instantiate(values));
}

}  // namespace

std::vector<KernelShare> profile(const Build& build, const LoadedPlan::Call& call, double seconds) {
  const Blueprint& blueprint = build.blueprint();
  const bool is_timed = !build.settings().machine.interpreted && !blueprint.is_kernel;
  std::vector<std::vector<double>> rounds;
  const double deadline = now() + seconds;
  while (is_timed && (rounds.size() < 3 || now() < deadline))
    rounds.push_back(kernel_seconds(blueprint, build.plan(), call));

  std::vector<KernelShare> shares(blueprint.kernels.size());
  for (size_t step = 0; step < blueprint.plan.steps.size(); ++step) {
    const size_t kernel = blueprint.kernel_of_step[step];
    KernelShare& share = shares[kernel];
    if (share.runs++ > 0) continue;
    share.label = on_one_line(blueprint.plan.steps[step].label);
    share.work = work_of_step(blueprint, step, call.sizes);
    if (is_timed)
      share.seconds = median(mapped(rounds, [&](const auto& round) { return round[kernel]; }));
  }
  return shares;
}

}  // namespace tw
