#include "report/profile.h"

#include "api/stages.h"
#include "plan/scratch.h"
#include "support/lists.h"
#include "tune/timing.h"
#include "tune/trial_run.h"

namespace tw {

std::vector<KernelShare> profile(const Build& build, const PlanCall& call, double seconds) {
  const Blueprint& blueprint = build.blueprint();
  const bool is_timed = !build.settings().machine.interpreted && !blueprint.is_kernel;
  std::vector<std::vector<double>> rounds;
  const double deadline = now() + seconds;
  while (is_timed && (rounds.size() < 3 || now() < deadline))
    rounds.push_back(by_kernel(blueprint, step_seconds(build.plan(), call)));

  std::vector<int64_t> sizes(call.sizes.begin(), call.sizes.end());
  sizes.resize(sizes.size() + blueprint.plan.found.size());
  PlanCall finding = call;
  finding.found = std::span(sizes).subspan(call.sizes.size());
  if (!finding.found.empty()) build.run(finding);

  std::vector<KernelShare> shares(blueprint.kernels.size());
  for (size_t step = 0; step < blueprint.plan.steps.size(); ++step) {
    const size_t kernel = blueprint.kernel_of_step[step];
    KernelShare& share = shares[kernel];
    if (share.runs++ > 0) continue;
    share.label = on_one_line(blueprint.plan.steps[step].label);
    share.work = count_work(
        blueprint.kernels[kernel].source.instance(sizes_of_step(blueprint, step, sizes)));
    if (is_timed)
      share.seconds = median(mapped(rounds, [&](const auto& round) { return round[kernel]; }));
  }
  return shares;
}

Work total_work(const std::vector<KernelShare>& kernels) {
  Work work;
  for (const KernelShare& kernel : kernels) {
    work.operations += kernel.runs * kernel.work.operations;
    work.needed_operations += kernel.runs * kernel.work.needed_operations;
    work.bytes += kernel.runs * kernel.work.bytes;
  }
  return work;
}

}  // namespace tw
